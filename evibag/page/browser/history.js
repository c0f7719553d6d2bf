// A study's history: its earlier versions, what changed since the last of them, and every withdrawal with its reason.

const hasHistory = (study) => Boolean(study?.history.previous.length || study?.history.events.length);

function eventTable(events) {
  const cells = ([kind, label, detail]) => [
    sourced(abridged(label)),
    kind,
    kind.startsWith("withdrawn") ? quoted(detail) : sentence(detail),
  ];
  const headings = ["Run", "What happened", "Reason or detail"];
  return new Listing({ style: "history", headings, noun: "change", items: events, cells, pageSize: 20 }).compact();
}

function historyParts({ previous, events }, trust) {
  const lead = previous.length
    ? "What changed since the previous version, as the publisher states it. A withdrawn run stays listed for ever."
    : "This is a first version. The publisher withdrew these runs, and gives the reasons.";
  const unchanged = previous.length > 0 && events.every(([kind]) => kind === "withdrawn earlier");
  const versions = [
    ["Follows", code(previous[0])],
    ["Before that", firstFew(previous.slice(1), code)],
    ["To prove it", command("evibag verify BUNDLE", trust, "--follows PREVIOUS")],
  ];
  return [
    html("p", { class: "lead" }, lead),
    previous.length && facts(versions),
    unchanged && html("p", {}, "No run was added, withdrawn or changed."),
    events.length && eventTable(events),
  ];
}
