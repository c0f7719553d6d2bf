// The first screen: what this is, how it says that it ended, who claims to have signed it, and what ships.

const term = (id, text) => html("a", { class: "term", href: `#term-${id}` }, text);
const labelled = (label, ...value) => html("span", {}, html("span", { class: "label" }, `${label} `), value);

function heading(kind, title, ...lines) {
  const eyebrow = html("p", { class: "eyebrow" }, `Evidence of a ${kind} · not authenticated`);
  const bylines = lines.filter(Boolean).map((line) => html("div", { class: "byline" }, line));
  const named = html("h1", { class: title.length > 50 ? `${kind} long` : kind }, sourced(title));
  return html("header", {}, eyebrow, named, bylines);
}

function runHeading({ run_id: id, task, date }, label) {
  const line = [labelled("Task", sourced(task) || "not given"), labelled("Date", date || "not given")];
  return heading("run", id || "A run without an ID", line, label && labelled("In its study", sourced(label)));
}

function studyHeading({ title, authors, released, licence, doi }) {
  const named = (some) => html("span", {}, joined(some.map(sourced), ", "));
  const rest = authors.length > 3 && folded(`and ${number(authors.length - 3)} more`, () => named(authors.slice(3)));
  const given = [["Released", released], ["Licence", licence], ["DOI", doi]].filter(([, text]) => text);
  const line = given.length && given.map(([label, text]) => labelled(label, sourced(text)));
  return heading("study", title, authors.length && [named(authors.slice(0, 3)), rest], line);
}

function deviationListing(items) {
  const cells = (text) => [quoted(text)];
  return new Listing({ style: "", headings: ["Deviation"], noun: "deviation", items, cells, pageSize: 10 }).compact();
}

function runEnding({ status, outcome, tone, reason, superseded_by: successor, deviations }) {
  const box = (...parts) => html("div", { class: `card ended ${tone}` }, parts);
  if (!status) return box(html("strong", {}, "No status or outcome"), aside("There is no single RAES run record."));
  const word = (label, text) => labelled(label, html("strong", {}, text));
  const [first, ...others] = deviations;
  return box(
    html("p", { class: "words" }, word("Status", status), word("Outcome", outcome)),
    reason && html("p", {}, labelled("Recorded reason", quoted(reason))),
    successor && html("p", {}, labelled("Superseded by", sourced(successor))),
    first && html("p", {}, labelled("Recorded deviation", quoted(first))),
    others.length && folded(counted(others.length, "more deviation"), () => deviationListing(others)),
    tone === "bad" && !reason && !first && html("p", {}, "The run records no reason."),
    aside("The run's ", term("status", "own words"), ", not a score."),
  );
}

function studyEndings(runs) {
  const [included, expected] = [runs.included.length, runs.expected];
  const lines = runs.endings.map((alike) => {
    const { tone } = alike[0];
    const mark = html("span", { class: `marks ${tone}`, "aria-hidden": "true" }, html("i", { class: "square" }));
    return html("li", {}, mark, runs.endingLink(alike, "Runs"));
  });
  const share = html("strong", {}, `${number(included)} of ${number(expected)} expected`);
  return html(
    "div",
    { class: `card ended ${included < expected ? "bad" : "plain"}` },
    html("p", { class: "words" }, labelled("Runs here", share)),
    html("ul", {}, lines),
    aside("The runs' ", term("status", "own words"), ", not a score."),
  );
}

function signatureOf({ keys, label }) {
  if (label) return "None of its own. The study's root covers this run.";
  if (!keys.length) return "None. The bundle is unsigned.";
  const claims = keys.map((key) => (key ? code(sourced(key)) : "a key that is not named"));
  return [html("strong", { class: "said warn" }, "Not checked."), " Claimed by ", joined(claims, " and ")];
}

function classLine({ name, files, size, omitted }, listed) {
  const shipped = files && `${counted(files, "file")}, ${sizeInWords(size)}`;
  const amount = joined([shipped, omitted && `${number(omitted)} left out`], "; ");
  const warning = files && name === "withheld" && html("strong", { class: "said bad" }, "; may reveal ground truth");
  const named = listed ? badgeLink(`inventory?class=${name}`, name, CLASS_TONES[name]) : classBadge(name);
  return html("li", {}, named, html("span", {}, amount, warning));
}

function classesOf({ classes, withheld }, inventory) {
  const said = { include: "ships, and may reveal ground truth", omit: "is left out" }[withheld];
  if (!classes) return ["Format 1 has no classes.", said && ` Withheld content ${said}.`];
  if (!classes.length) return "Only documents, which have no class.";
  const listed = new Set(inventory.files.map((file) => file.traits.fileClass));
  return html("ul", { class: "classes" }, classes.map((total) => classLine(total, listed.has(total.name))));
}

function claimsCard(summary, inventory) {
  const pairs = [
    [term("signature", "Signature"), signatureOf(summary)],
    [["Ships, by ", term("class", "class")], classesOf(summary, inventory)],
  ];
  return html("div", { class: "card claims" }, facts(pairs));
}

function sealWords(limitations) {
  const places = limitations.placesOf("seal.limitation");
  const toCard = (words) => link("limitation-seal.limitation", words);
  const said = firstFew(places, ({ detail }) => sentence(detail), toCard, 3);
  return places.length && [toCard("The producer's seal"), said];
}

function missingContent(limitations) {
  const { length } = limitations.placesOf("content.missing");
  const words = `${counted(length, "pointer")} to missing content`;
  return length && [link("limitation-content.missing", words), aside("It was not found when the run was exported.")];
}

function graveCard(runs) {
  const where = (kind) => aside(`in ${counted(runs.having(kind.code).length, "run")}`);
  const line = (kind) => html("li", {}, html("strong", {}, withinBadge(kind)), where(kind));
  const lines = runs.kinds.filter((kind) => kind.tone === "bad").map(line);
  const title = html("h2", {}, "Grave limitations within runs");
  return lines.length && html("div", { class: "card limitation bad grave" }, title, html("ul", {}, lines));
}

function lossesCard(losses) {
  const lines = losses.filter(Boolean).map(([what, said]) => html("li", {}, html("strong", {}, what), said));
  const title = html("h2", {}, "Disclosed losses");
  return lines.length && html("div", { class: "card limitation warn losses" }, title, html("ul", {}, lines));
}

function tiles({ failures, others }, inventory, limitations, runs) {
  const tile = (target, figure, label) => link(target, html("strong", {}, number(figure)), label);
  const failed = sum(failures, ({ checks }) => checks.length);
  const checks = `of ${counted(failed + others.length, "check")}`;
  const whose = runs ? " of the study itself" : "";
  const { size: kinds } = limitations.kinds;
  const { shipped, leftOut } = inventory;
  return html(
    "div",
    { class: "tiles" },
    tile("limitations", kinds, `${kinds === 1 ? "kind" : "kinds"} of limitation${whose}`),
    tile("validation", failed, `${checks}${whose} failed`),
    runs
      ? tile("within", runs.gravelyLimited().length, `of the runs with a grave limitation`)
      : tile("validation", others.filter((check) => check.status === "not-run").length, `${checks} not run`),
    tile("inventory", shipped.length, `files (${sizeInWords(sum(shipped, (file) => file.size))})${leftOut}`),
  );
}

function factsCard({ root, facts: said }, run) {
  const times = run ? [["Started", sourced(run.started)], ["Ended", sourced(run.ended)]] : [];
  return html("div", { class: "card" }, facts([[term("root", "Root"), code(root)], ...times, ...said]));
}
