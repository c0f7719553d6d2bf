// The evidence records: what each says was lost, and the way to its content.

const STATES = {
  withheld: ["withheld", "bad"],
  redacted: ["redacted", "warn"],
  lossy: ["truncated or lossy", "warn"],
  whole: ["no loss disclosed", "plain"],
};
const LOSSES = ["withheld", "redacted", "lossy"];

const recordsThatAre = (state, count) => `${counted(count, "record")} ${STATES[state][0]}`;

function contentOf(content, record, inventory) {
  if (typeof content === "string") {
    return [badge("missing", "bad"), content ? code(content) : "The record gives no usable checksum."];
  }
  if (Array.isArray(content)) {
    const [size, fileClass] = content;
    const where = aside(classBadge(fileClass), `${sizeInWords(size)}, in the record's own payload_summary`);
    return [where, inventory.catCommand(record.file)];
  }
  const file = inventory.files[content];
  const { path, fileClass } = file.traits;
  const about = aside(classBadge(fileClass), !path && badge("left out", "omitted"), sizeInWords(file.size));
  return [fileLink(file), about, path && inventory.catCommand(file)];
}

function contentsOf(record, inventory) {
  if (!record.contents.length) return aside("It points to no content.");
  return firstFew(record.contents, (content) => contentOf(content, record, inventory));
}

class Records {
  constructor({ traits, rows }, inventory) {
    this.inventory = inventory;
    this.items = rows.map(([id, file, shared, contents]) => {
      const [kind, state, loss] = traits[shared];
      return { id, file: inventory.files[file], kind, state, loss, contents };
    });
    for (const record of this.items) record.file.records.push(record);
    const byState = groupedBy(this.items, (record) => record.state);
    this.byState = Object.keys(STATES).map((state) => [state, byState.get(state)]).filter(([, records]) => records);
  }

  cells(record) {
    const { id, file, kind, state, loss } = record;
    const [words, tone] = STATES[state];
    const lost = [html("strong", { class: `said ${tone}` }, words), html("div", {}, quoted(loss))];
    return [
      [link(`inventory?file=${file.index}`, sourced(abridged(id)) || "(no ID)"), aside(sourced(kind))],
      state === "whole" ? aside("None disclosed") : lost,
      contentsOf(record, this.inventory),
    ];
  }

  textOf({ id, file, kind, state, loss, contents }) {
    const pointed = contents.map((content) => {
      const target = typeof content === "number" && this.inventory.files[content];
      if (target) return `sha256:${target.digits} ${titleOf(target)} ${target.traits.text}`;
      return Array.isArray(content) ? content[1] : `content.missing ${content}`;
    });
    return [id, titleOf(file), kind, STATES[state][0], loss].concat(pointed).join(" ");
  }

  parts() {
    if (!this.items.length) return [html("p", {}, "The bundle holds no RAES evidence record.")];
    const listing = new Listing({
      style: "records",
      headings: ["Record", "Loss", "Content"],
      noun: "record",
      items: this.items,
      cells: (record) => this.cells(record),
      pageSize: 10,
    });
    const search = new Search(listing, {
      label: "Search the records",
      hint: "ID, kind, class or the content's digest",
      groupLabel: "Loss",
      groups: this.byState.map(([state, records]) => [state, `${STATES[state][0]} (${number(records.length)})`]),
      groupOf: (record) => record.state,
      textOf: (record) => this.textOf(record),
    });
    travel.routes.set("records", (asked) => {
      const file = numbered(this.inventory.files, asked.get("file"));
      if (!file) return search.showGroup(asked.get("group"));
      return search.showScope({ label: ["The records in ", sourced(titleOf(file))], items: file.records });
    });
    return search.parts;
  }

  // For the summary: each kind of loss, with the first few things that its records say of it.
  losses() {
    return this.byState.filter(([state]) => state !== "whole").map(([state, records]) => {
      const said = [...new Set(records.map((record) => record.loss))].filter(Boolean);
      const toRecords = (words) => link(`records?group=${state}`, words);
      return [toRecords(recordsThatAre(state, records.length)), firstFew(said, quoted, toRecords, 2)];
    });
  }
}
