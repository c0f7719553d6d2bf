// The limitations, each with all of its places.

const limitationBadge = (kind) => badgeLink(`limitation-${kind.code}`, kind.code, kind.tone);
const withCommands = (text) => text.split("`").map((part, index) => (index % 2 ? code(part) : part));

function limitationCard({ code: name, meaning, advice, tone }, id, amount, ...contents) {
  return html(
    "article",
    { class: `card limitation ${tone}`, id, "aria-label": name },
    html("h3", {}, sourced(meaning)),
    aside(badge(name, tone), html("strong", { class: "amount" }, amount), advice && [". ", withCommands(advice)]),
    contents,
  );
}

class Limitations {
  constructor({ kinds, places, details }, inventory, runs) {
    Object.assign(this, { inventory, runs, places: [], kinds: new Map(kinds.map((kind) => [kind.code, kind])) });
    for (const kind of kinds) {
      kind.places = places[kind.code].map(([file, run, detail, check, referrers]) => (
        this.add({ kind, file, run, detail: details[detail], check, referrers })
      ));
    }
  }

  add(place) {
    place.index = this.places.push(place) - 1;
    const { files } = this.inventory;
    for (const index of new Set([place.file, ...place.referrers])) files[index]?.places.push(place);
    return place;
  }

  placesOf(name) {
    return this.kinds.get(name)?.places ?? [];
  }

  cells(place) {
    const { files } = this.inventory;
    const [file, run] = [files[place.file], this.runs?.items[place.run]];
    const all = (words) => link(`inventory?place=${place.index}`, words);
    const referrers = firstFew(place.referrers, (index) => this.named(files[index]), all, 3);
    // What is absent has no file of its own, so the files that name it stand for it.
    if (place.referrers.includes(place.file)) return [referrers, sentence(place.detail)];
    const pointing = referrers.length && aside("Pointed to by", referrers);
    return [run ? runLink(run) : file && this.named(file), [sentence(place.detail), pointing]];
  }

  named(file) {
    const id = onlyId(file);
    return [fileLink(file), id && !titleOf(file).includes(abridged(id)) && aside("ID ", sourced(abridged(id)))];
  }

  listing(places, noun) {
    const cells = (place) => this.cells(place);
    const headings = ["Where", "What"];
    return new Listing({ style: "places", headings, noun, items: places, cells, pageSize: 5 }).compact();
  }

  // Some limitations concern no file, so a search of the files also names those that it matches.
  matching(words) {
    const matches = ({ code: name }) => words.every((word) => name.includes(word));
    const own = [...this.kinds.values()].filter(matches).map(limitationBadge);
    const within = (this.runs?.kinds ?? []).filter(matches).map(withinBadge);
    const runs = this.runs?.omitting(words) ?? [];
    return [
      own.length + within.length > 0 && html("span", {}, "Among the limitations: ", own, within),
      runs.length && html("span", {}, "Left out of the run", firstFew(runs, runLink)),
    ];
  }

  parts() {
    const cards = [...this.kinds.values()].map((kind) => {
      const told = kind.places.some(({ file, run, detail }) => file !== null || run !== null || detail);
      const amount = counted(kind.places.length, kind.unit);
      return limitationCard(kind, `limitation-${kind.code}`, amount, told && this.listing(kind.places, kind.unit));
    });
    const whose = this.runs ? "study itself" : "bundle";
    return cards.length ? cards : [html("p", {}, `The ${whose} discloses no limitations.`)];
  }
}
