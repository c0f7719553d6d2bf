// The picture of a study: its runs by condition and by how they ended. It counts runs, and draws no measure.

// Past this many runs of one kind, every kind is drawn as a bar on one scale instead of a square for each run.
const MOST_SQUARES = 60;

function marksOf(runs, largest) {
  const marks = html("div", { class: `marks ${runs[0].tone}`, "aria-hidden": "true" });
  if (largest <= MOST_SQUARES) return filled(marks, {}, runs.map(() => html("i", { class: "square" })));
  const bar = html("i", { class: "bar" });
  bar.style.width = `${(100 * runs.length) / largest}%`;
  return filled(marks, {}, [bar]);
}

function conditionPicture(runs) {
  const items = [...groupedBy(runs.items, (run) => run.condition)]
    .sort(([one], [other]) => !one - !other || inOrder(one, other))
    .map(([name, members]) => ({ name, members, endings: byEnding(members) }));
  const largest = items.flatMap(({ endings }) => endings).reduce((most, { length }) => Math.max(most, length), 0);
  // A copy, and a withdrawn run that was run again, have a mark but are not expected runs.
  const counts = runs.items.length === runs.expected ? "expected" : "listed";
  const cells = ({ name, members, endings }) => {
    const title = () => sourced(name) || "No condition given";
    const row = (alike) => html("div", { class: "ending" }, runs.endingLink(alike, title()), marksOf(alike, largest));
    return [[html("strong", {}, title()), aside(`${counted(members.length, "run")} ${counts}`)], endings.map(row)];
  };
  const headings = ["Condition", "Runs, by their own status and outcome"];
  const listing = new Listing({ style: "conditions", headings, noun: "condition", items, cells, pageSize: 20 });
  return listing.compact();
}
