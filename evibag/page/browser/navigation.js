// Links within the page. Focus follows each, and Back puts every list, the scroll and the focus as they were.
// A link is `#id`, or `#id?name=value` for a section that can narrow what it lists. None holds source text.

const travel = {
  // By a section's ID: takes the link's parameters, and may return the element to arrive at.
  routes: new Map(),
  // Each returns a function that puts something back as it is now.
  keepers: [],
  // By the number of an entry in the history.
  left: new Map(),
  here: 0,
  newest: 0,

  leave(focused) {
    const restorers = this.keepers.map((keep) => keep());
    const [top, scrolled] = [focused.getBoundingClientRect().top, scrollY];
    this.left.set(this.here, () => {
      for (const restore of restorers) restore();
      focused.focus({ preventScroll: true });
      // The reader may have unfolded something above it since. A link in the fixed bar says nothing of the place.
      if (focused.closest("main")) scrollBy(0, focused.getBoundingClientRect().top - top);
      else scrollTo(0, scrolled);
    });
  },

  arrive(hash) {
    const [id, query] = hash.slice(1).split("?");
    const part = document.getElementById(id);
    if (!part) return;
    const target = (query && this.routes.get(id)?.(new URLSearchParams(query))) || part.querySelector("h1, h2") || part;
    if (!target.matches("summary, input")) target.tabIndex = -1;
    part.scrollIntoView();
    target.focus();
  },

  enter(hash) {
    this.here = ++this.newest;
    history.replaceState({ load: performance.timeOrigin, entry: this.here }, "");
    this.arrive(hash);
  },

  start() {
    history.scrollRestoration = "manual";
    addEventListener("click", (event) => {
      const followed = event.target.closest("a[href]");
      if (!followed || event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      this.leave(followed);
      history.pushState(null, "", followed.hash);
      this.enter(followed.hash);
    });
    addEventListener("popstate", ({ state }) => {
      this.leave(document.activeElement);
      // An entry from before a reload, or an address that was typed, has only its link to go by.
      if (state?.load !== performance.timeOrigin) return this.enter(location.hash || "#summary");
      this.here = state.entry;
      return this.left.get(this.here)();
    });
    this.enter(location.hash);
  },
};
