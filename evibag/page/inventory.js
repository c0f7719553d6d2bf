// The inventory. A row is found by its path, digest, names, IDs and labels, and content by its records' IDs too.

const LISTED = 5;
const BINDINGS = { attestation: "the run's attestation", document: "a document", marker: "the producer's marker" };

function traitsFrom([path, role, mediaType, canonical, labels, limitations, boundBy, contracts, mapping]) {
  const text = [role, mediaType, ...labels, ...limitations, ...contracts, mapping].join(" ");
  return { path, role, mediaType, canonical, labels, limitations, boundBy, contracts, mapping, text };
}

function firstFew(items, show) {
  const more = items.length > LISTED && aside(`and ${number(items.length - LISTED)} more`);
  return [...items.slice(0, LISTED).map((item) => html("div", {}, show(item))), more].filter(Boolean);
}

class Inventory {
  constructor({ traits, rows }, holdings) {
    const shared = traits.map(traitsFrom);
    this.files = rows.map(([digits, size, index, ids, names, referrers, checksums]) => (
      { digits, size, traits: shared[index], ids, names, referrers, checksums }
    ));
    this.listing = new Listing({
      style: "files",
      headings: ["File", "Role", "Size", "Labels"],
      noun: "file",
      items: this.files,
      cells: (file) => this.cells(file),
      pageSize: 20,
    });
    this.search = new Search(this.listing, {
      label: "Search the files",
      hint: "ID, name, digest, label or limitation code",
      groupLabel: "Role",
      groups: holdings.map((held) => [held.role, `${held.role} (${number(held.files)})`]),
      groupOf: (file) => file.traits.role,
      textOf: (file) => this.textOf(file),
    });
  }

  pathOf(file) {
    return file.traits.path.replace("*", file.digits);
  }

  shortPathOf(file) {
    return abridged(this.pathOf(file));
  }

  // Only a referrer that is one document lends its ID: an array's IDs, on each file it points to, would be quadratic.
  referrerIds(file) {
    return file.referrers.map((index) => this.files[index].ids).filter((ids) => ids.length === 1).flat();
  }

  textOf(file) {
    const own = [this.pathOf(file), `sha256:${file.digits}`, file.traits.text];
    return own.concat(file.ids, file.names, file.checksums, this.referrerIds(file)).join(" ");
  }

  nameOf(file) {
    return abridged((file.ids.length === 1 && file.ids[0]) || file.names[0] || "");
  }

  // A button that brings this file up in the inventory.
  linkTo(index) {
    const file = this.files[index];
    const label = html("bdi", {}, this.nameOf(file) || this.shortPathOf(file));
    return button(label, () => this.search.open(this.pathOf(file)), "link");
  }

  captionOf(file) {
    const name = this.nameOf(file);
    if (name) return aside(html("bdi", {}, name));
    const ids = this.referrerIds(file);
    const others = ids.length > 1 && ` and ${number(ids.length - 1)} more`;
    return ids.length && aside("from ", html("bdi", {}, abridged(ids[0])), others);
  }

  cells(file) {
    const { role, labels, limitations } = file.traits;
    return [
      folded([code(this.shortPathOf(file)), this.captionOf(file)], () => this.details(file)),
      role,
      sizeInWords(file.size),
      [...labels.map((label) => badge(label)), ...limitations.map((name) => badge(name, toneOf(name)))],
    ];
  }

  details(file) {
    const { traits } = file;
    const isolated = (text) => html("bdi", {}, text);
    return facts([
      ["Path", code(this.pathOf(file))],
      ["Digest", code(`sha256:${file.digits}`)],
      ["Checksums", firstFew(file.checksums, code)],
      ["Size", counted(file.size, "byte")],
      ["Media type", traits.mediaType],
      ["Origin", traits.canonical ? "Original bytes" : "Made by the export"],
      ["Name in the run", firstFew(file.names, isolated)],
      ["Document ID", firstFew(file.ids, isolated)],
      ["Contract", traits.contracts.join(", ")],
      ["Mapping", traits.mapping],
      ["Listed by", traits.boundBy.map((way) => BINDINGS[way]).join(", ")],
      ["Pointed to by", firstFew(file.referrers, (index) => this.linkTo(index))],
    ]);
  }
}
