// The summary and the checks, and the filling of each section from the page's data.

const STATUS_TONES = { passed: "good", failed: "bad", "not-run": "plain" };

function tile(section, figure, label) {
  return html("a", { class: "tile", href: `#${section}` }, html("strong", {}, figure), label);
}

function summaryParts({ root, facts: said, holdings, limitations, validation }) {
  const withStatus = (status) => validation.checks.filter((check) => check.status === status).length;
  const size = sizeInWords(sum(holdings, (held) => held.size));
  const tiles = [
    tile("inventory", number(sum(holdings, (held) => held.files)), `files, ${size}`),
    tile("limitations", number(sum(limitations, ({ places }) => places.length)), "limitations disclosed"),
    tile("validation", number(withStatus("failed")), `of ${counted(validation.checks.length, "check")} failed`),
    tile("validation", number(withStatus("not-run")), `of ${counted(validation.checks.length, "check")} not run`),
  ];
  const card = html("div", { class: "card" }, facts([["Root", code(root)], ...said]));
  return [html("div", { class: "tiles" }, tiles), card];
}

function checkCells(check) {
  const counts = [[check.passed, "passed"], [check.failed, "failed"], [check.not_run, "not run"]];
  const tally = counts.filter(([count]) => count).map(([count, word]) => `${number(count)} ${word}`);
  return [
    badge(check.status.replace("-", " "), STATUS_TONES[check.status]),
    [html("strong", {}, check.check), check.contract && ` ${check.contract}`, aside(check.description)],
    [tally.join(", "), check.reason && aside(check.reason)],
  ];
}

function validationParts({ raes, scope, checks }) {
  const groups = [["failed", "Failed"], ["not-run", "Not run"], ["passed", "Passed"]].map(([status, title]) => {
    const rows = checks.filter((check) => check.status === status).map(checkCells);
    const summary = html("summary", {}, html("strong", {}, `${title}: ${counted(rows.length, "check")}`));
    const group = html("details", { class: "card" }, summary, table("checks", ["Status", "Check", "Count"], rows));
    group.open = status === "failed";
    return rows.length && group;
  });
  const lead = html("p", { class: "lead" }, `As the exporter reports it, under RAES ${raes}. ${scope}`);
  return [lead, ...groups.filter(Boolean)];
}

function fillPage(data) {
  const fill = (section, parts) => document.getElementById(section).append(...parts);
  const inventory = new Inventory(data.inventory, data.holdings);
  fill("summary", summaryParts(data));
  fill("picture", [new Picture(data.picture, inventory).element]);
  fill("limitations", limitationCards(data.limitations, inventory));
  fill("validation", validationParts(data.validation));
  fill("inventory", [inventory.search.element, inventory.listing.element]);
  fill("dictionary", dictionaryParts(data.dictionary));
}

fillPage(JSON.parse(document.getElementById("data").textContent));
