// The checks. One that failed is shown with its documents and reasons; the others are folded.

const checkName = ({ check, contract }) => [html("strong", {}, check), contract && ` ${contract}`];

function tallyOf(check) {
  const counts = [[check.failed, "failed"], [check.passed, "passed"], [check.not_run, "not run"]];
  return counts.filter(([count]) => count).map(([count, word]) => `${number(count)} ${word}`).join(", ");
}

function failureCard({ title, checks, codes, check }, limitations) {
  const places = codes.flatMap((name) => limitations.placesOf(name)).filter((place) => !check || place.check === check);
  return html(
    "article",
    { class: "card limitation bad" },
    html("h3", {}, title),
    checks.map((each) => aside(badge("failed", "bad"), checkName(each), `: ${tallyOf(each)}`)),
    places.length && limitations.listing(places, places[0].kind.unit),
  );
}

function otherChecks(title, checks) {
  const rows = checks.map((check) => [checkName(check), check.reason || check.description, tallyOf(check)]);
  const summary = html("summary", {}, html("strong", {}, `${title}: ${counted(rows.length, "check")}`));
  const listed = table("checks", ["Check", "Finding", "Count"], rows);
  return rows.length && html("details", { class: "card" }, summary, listed);
}

function checkParts({ raes, scope, failures, others }, limitations) {
  return [
    html("p", { class: "lead" }, `As the exporter reports them, under RAES ${raes}. ${scope}`),
    failures.map((failure) => failureCard(failure, limitations)),
    otherChecks("Not run", others.filter((check) => check.status === "not-run")),
    otherChecks("Passed", others.filter((check) => check.status === "passed")),
  ];
}
