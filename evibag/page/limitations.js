// The limitations, each with all of its places.

const TONES = [
  [/^reference\.external$/, "plain"],
  [/omitted$/, "omitted"],
  [/^(content|artifact)\.missing$|^source\.missing|nonconforming$|unreadable$|^check\.failed$/, "bad"],
];

const toneOf = (name) => TONES.find(([pattern]) => pattern.test(name))?.[1] ?? "warn";

function placeCells([file, at, note, referrers], inventory) {
  const inBundle = typeof file === "number";
  const where = inBundle ? [inventory.linkTo(file), aside(inventory.files[file].traits.role)] : file && code(file);
  const pointing = firstFew(referrers, (index) => ["pointed to by ", inventory.linkTo(index)]);
  return [where, at ? code(at) : ["the whole file", ...pointing], note];
}

function placesListing(places, inventory) {
  const listing = new Listing({
    style: "places",
    headings: ["File", "Place", "Detail"],
    noun: "place",
    items: places,
    cells: (place) => placeCells(place, inventory),
    pageSize: 5,
  });
  listing.bar.hidden = places.length <= listing.pageSize;
  return listing.element;
}

function limitationCard({ code: name, meaning, remedy, places }, inventory) {
  const located = places.filter(([file]) => file !== null);
  return html(
    "article",
    { class: `card limitation ${toneOf(name)}`, id: `limitation-${name}`, tabindex: "-1" },
    html("h3", {}, meaning),
    aside(badge(`${name} × ${number(places.length)}`, toneOf(name)), withCommands(remedy)),
    located.length && placesListing(located, inventory),
  );
}

const withCommands = (text) => text.split("`").map((part, index) => (index % 2 ? code(part) : part));

function limitationCards(limitations, inventory) {
  if (!limitations.length) return [html("p", {}, "The bundle discloses no limitations.")];
  return limitations.map((limitation) => limitationCard(limitation, inventory));
}
