// The filling of each section from the page's data.

const fill = (id, ...parts) => filled(document.getElementById(id), {}, parts);
const firstScreen = (title, ...cards) => fill("first", title, html("div", { class: "pair" }, cards));

function fillRun(data, inventory, limitations) {
  const records = new Records(data.records, inventory);
  firstScreen(runHeading(data.run, data.summary.label), runEnding(data.run), claimsCard(data.summary, inventory));
  fill("losses", lossesCard([sealWords(limitations), missingContent(limitations), ...records.losses()]));
  fill("records", records.parts());
  fill("picture", new Picture(data.picture, limitations).element);
}

function fillStudy(data, inventory, runs) {
  firstScreen(studyHeading(data.study.heading), studyEndings(runs), claimsCard(data.summary, inventory));
  fill("losses", graveCard(runs), lossesCard(runs.losses()));
  fill("limitations", runs.limitationParts());
  fill("runs", runs.parts());
  fill("conditions", conditionPicture(runs));
  if (hasHistory(data.study)) fill("history", historyParts(data.study.history, inventory.trust));
}

function fillPage(data) {
  for (const part of document.querySelectorAll(`[data-only=${data.study ? "run" : "study"}]`)) part.remove();
  if (!hasHistory(data.study)) for (const part of document.querySelectorAll("[data-only=history]")) part.remove();
  const inventory = new Inventory(data.inventory, data.summary.keys.length > 0);
  const runs = data.study && new Runs(data.study, inventory.trust);
  const limitations = new Limitations(data.limitations, inventory, runs);
  fill("limitations", limitations.parts());
  if (runs) fillStudy(data, inventory, runs);
  else fillRun(data, inventory, limitations);
  fill("summary", tiles(data.checks, inventory, limitations, runs), factsCard(data.summary, data.run));
  fill("validation", checkParts(data.checks, limitations));
  fill("inventory", inventory.parts(limitations));
  fill("dictionary", dictionaryParts(data.dictionary));
  travel.start();
}

fillPage(JSON.parse(document.getElementById("data").textContent));
