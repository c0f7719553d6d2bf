// The files, shipped and left out. One is found by its path, digest, names, IDs, labels and limitations, and content
// by its records' IDs too. A command names a file by its path in the bundle, so no source text is ever in one.

const BINDINGS = { attestation: "the run's attestation", document: "a document", marker: "the producer's marker" };
const CLASS_TONES = { withheld: "bad", restricted: "warn", redacted: "warn" };

const classBadge = (name) => name && badge(name, CLASS_TONES[name]);

function traitsFrom([path, role, fileClass, ground, boundBy, mediaType, canonical, labels, contracts, mapping]) {
  const text = [role, fileClass, mediaType, ...labels, ...contracts, mapping, path ? "" : "left out"].join(" ");
  return { path, role, fileClass, ground, boundBy, mediaType, canonical, labels, contracts, mapping, text };
}

const withDigits = (file, text) => text.replaceAll("\n", file.digits);
const pathOf = (file) => withDigits(file, file.traits.path);
const namesOf = (file) => file.names.map((name) => withDigits(file, name));
const titleOf = (file) => abridged(namesOf(file)[0] || pathOf(file) || `sha256:${file.digits}`);
const fileLink = (file) => link(`inventory?file=${file.index}`, sourced(titleOf(file)));

// An array's IDs stay with its records.
const onlyId = (file) => file.ids.length === 1 && file.ids[0];

class Inventory {
  constructor({ traits, rows }, signed) {
    const shared = traits.map(traitsFrom);
    this.trust = signed ? "--trust KEY.pub" : "--pin ROOT";
    // `places` and `records` are filled by the limitations and the records that concern the file.
    this.files = rows.map(([digits, size, kind, ids, names, referrers, checksums], index) => (
      { index, digits, size, traits: shared[kind], ids, names, referrers, checksums, places: [], records: [] }
    ));
    this.shipped = this.files.filter((file) => file.traits.path);
    const omitted = this.files.length - this.shipped.length;
    this.leftOut = omitted ? `, and ${number(omitted)} left out` : "";
  }

  parts(limitations) {
    const listing = new Listing({
      style: "files",
      headings: ["File", "Role", "Size", "Class and labels"],
      items: this.files,
      cells: (file) => this.cells(file),
      pageSize: 20,
      total: counted(this.shipped.length, "file") + this.leftOut,
    });
    const roles = [...groupedBy(this.files, (file) => file.traits.role)].sort(([one], [other]) => inOrder(one, other));
    const search = new Search(listing, {
      label: "Search the files",
      hint: "Name, ID, digest, class or limitation code",
      groupLabel: "Role",
      groups: roles.map(([role, files]) => [role, `${role} (${number(files.length)})`]),
      groupOf: (file) => file.traits.role,
      textOf: (file) => this.textOf(file),
      elsewhere: (words) => limitations.matching(words),
    });
    travel.routes.set("inventory", (asked) => {
      const scope = this.scopeOf(asked, limitations);
      return scope ? search.showScope(scope) : search.showGroup(asked.get("group"));
    });
    return search.parts;
  }

  scopeOf(asked, limitations) {
    const [file, pointed] = ["file", "pointing"].map((name) => numbered(this.files, asked.get(name)));
    const place = numbered(limitations.places, asked.get("place"));
    const referring = (target, label) => ({ label, items: target.referrers.map((index) => this.files[index]) });
    if (file) return { label: ["The file ", sourced(titleOf(file))], items: [file] };
    if (pointed) return referring(pointed, ["The files that point to ", sourced(titleOf(pointed))]);
    if (place) return referring(place, ["The files that refer to this: ", sourced(place.detail)]);
    const name = asked.get("class");
    const items = name ? this.files.filter(({ traits }) => traits.fileClass === name) : [];
    const label = `The ${name} files, shipped or left out. Content that a record holds in itself is under Evidence.`;
    return items.length && { label, items };
  }

  referrerIds(file) {
    return file.referrers.map((index) => onlyId(this.files[index])).filter(Boolean);
  }

  textOf(file) {
    const own = [pathOf(file), `sha256:${file.digits}`, file.traits.text];
    const limitations = file.places.map((place) => `${place.kind.code} ${place.detail}`);
    const missing = file.records.flatMap((record) => record.contents.filter((each) => typeof each === "string"));
    return own.concat(file.ids, namesOf(file), file.checksums, this.referrerIds(file), limitations, missing).join(" ");
  }

  captionOf(file) {
    if (onlyId(file)) return aside("ID ", sourced(abridged(file.ids[0])));
    const ids = file.traits.role === "content" || !file.traits.path ? this.referrerIds(file) : [];
    const others = ids.length > 1 && ` and ${number(ids.length - 1)} more`;
    return ids.length && aside("from ", sourced(abridged(ids[0])), others);
  }

  cells(file) {
    const { role, fileClass, labels } = file.traits;
    const kinds = [...new Set(file.places.map((place) => place.kind))];
    return [
      folded([sourced(titleOf(file)), this.captionOf(file)], () => this.details(file)),
      role,
      sizeInWords(file.size),
      [classBadge(fileClass), labels.map((label) => badge(label)), kinds.map(limitationBadge)],
    ];
  }

  catCommand(file) {
    return command("evibag cat BUNDLE", pathOf(file), this.trust);
  }

  details(file) {
    const { traits } = file;
    const allPointing = (words) => link(`inventory?pointing=${file.index}`, words);
    const allRecords = (words) => link(`records?file=${file.index}`, words);
    return facts([
      ["Read it", traits.path ? this.catCommand(file) : "It was left out, so only its digest and size are here."],
      ["Content", firstFew(file.records, (record) => contentsOf(record, this), allRecords)],
      ["Class", traits.fileClass && `${traits.fileClass}, as ${traits.ground}`],
      ["Limitations", firstFew(file.places, (place) => [limitationBadge(place.kind), sourced(place.detail)])],
      ["Name in the run", firstFew(namesOf(file), sourced)],
      ["Document ID", firstFew(file.ids, sourced)],
      ["Path", traits.path && code(pathOf(file))],
      ["Digest", code(`sha256:${file.digits}`)],
      ["Checksums", firstFew(file.checksums, code)],
      ["Size", counted(file.size, "byte")],
      ["Media type", traits.mediaType],
      ["Origin", traits.canonical ? "Original bytes" : "Made by the export"],
      ["Contract", traits.contracts.join(", ")],
      ["Mapping", traits.mapping],
      ["Listed by", traits.boundBy.map((way) => BINDINGS[way]).join(", ")],
      ["Pointed to by", firstFew(file.referrers, (index) => fileLink(this.files[index]), allPointing)],
    ]);
  }
}
