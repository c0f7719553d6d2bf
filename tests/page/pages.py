"""Making pages, and asking what a reader of one has before them."""

import evibag
from tests.bundles import ANYONE

HOSTILE = (
    "</title></script><script>window.ran=1</script>",
    "<!--<script>",
    '"><img src=lure.png onerror="window.ran=1">',
    "$script ${data} &lt;b&gt; \\u003c",
    "--help'; touch ran; '$(touch ran)",
)
PHONE = {"width": 375, "height": 667}


def page_of(run, trust=ANYONE, **options):
    bundle, page = run.path.with_name("bundle.tar"), run.path.with_name("page.html")
    evibag.export(run.path, bundle, trust, store=run.path.with_name("store"), **options)
    evibag.inspect(bundle, html=page)
    return page


def card(code):
    return f"[id='limitation-{code}']"


def on_screen(browser):
    """The text that can be read whole without scrolling."""
    return browser.evaluate("""{
        const [walker, range, found] = [document.createTreeWalker(document.body, 4), new Range(), []];
        while (walker.nextNode()) {
            range.selectNode(walker.currentNode);
            const { top, bottom, right, height } = range.getBoundingClientRect();
            if (height && top >= 0 && bottom <= innerHeight && right <= innerWidth) found.push(walker.currentNode.data);
        }
        found.join("");
    }""")


def focused(browser):
    return browser.evaluate("document.activeElement.textContent")


def colour(browser, selector):
    return browser.evaluate(f"getComputedStyle(document.querySelector({selector!r})).color")


def is_inert(browser):
    """No markup from the bundle has become an element, or run."""
    counts = "[window.ran, document.scripts.length, document.querySelectorAll('img, b').length]"
    return browser.evaluate(counts) == [None, 2, 0]


def count(browser, section):
    return browser.texts(f"#{section} [role=status]")[0]
