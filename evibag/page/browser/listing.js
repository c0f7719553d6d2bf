// Tables of any length. Only one page of rows is ever in the document, and a search is one pass over the items.

const inOrder = new Intl.Collator("en", { numeric: true }).compare;

class Listing {
  // `sortKeys` has a function for each column, if the table can be sorted. `total` replaces the count of all items.
  constructor({ style, headings, noun, items, cells, pageSize, sortKeys, total }) {
    Object.assign(this, { headings, items, cells, pageSize, sortKeys, total: total ?? counted(items.length, noun) });
    this.table = table(style, headings, []);
    this.heads = [...this.table.tHead.rows[0].cells];
    if (sortKeys) this.heads.forEach((head, at) => head.replaceChildren(button(headings[at], () => this.sortBy(at))));
    this.status = html("span", { role: "status" });
    this.previous = button("Previous", () => this.turnTo(this.view.page - 1));
    this.next = button("Next", () => this.turnTo(this.view.page + 1));
    this.bar = html("div", { class: "pager" }, this.status, this.previous, this.next);
    this.element = html("div", { class: "listing" }, this.bar, this.table);
    this.view = {};
    this.show(items);
    travel.keepers.push(() => this.display.bind(this, this.view));
  }

  // For a short list, the count says nothing that the rows do not.
  compact() {
    this.bar.hidden = this.items.length <= this.pageSize;
    return this.element;
  }

  show(found, order = this.view.order) {
    if (!order) return this.turnTo(0, { found });
    const keyed = found.map((item) => [this.sortKeys[order.column](item), item]);
    keyed.sort(([one], [other]) => order.sign * inOrder(one, other));
    return this.turnTo(0, { found: keyed.map(([, item]) => item), order });
  }

  sortBy(column) {
    const { found, order } = this.view;
    this.show(found, { column, sign: order?.column === column ? -order.sign : 1 });
  }

  turnTo(page, { found, order } = this.view) {
    const last = Math.max(Math.ceil(found.length / this.pageSize) - 1, 0);
    if (page < 0 || page > last) return;
    const shown = found.slice(page * this.pageSize, (page + 1) * this.pageSize);
    const body = html("tbody", {}, shown.map((item) => tableRow(this.headings, this.cells(item))));
    this.display({ found, order, page, last, body });
  }

  // A view keeps its own rows, so that going back to it finds them unfolded as they were.
  display(view) {
    const { found, order, page, last, body } = (this.view = view);
    if (this.table.tBodies[0] !== body) this.table.tBodies[0].replaceWith(body);
    this.table.hidden = !found.length;
    this.status.textContent = this.describe(page * this.pageSize, body.rows.length);
    this.heads.forEach((head, at) => {
      head.ariaSort = order?.column === at ? (order.sign > 0 ? "ascending" : "descending") : null;
    });
    // A button that is really disabled would drop the keyboard's focus.
    this.previous.ariaDisabled = page === 0;
    this.next.ariaDisabled = page === last;
    this.previous.hidden = this.next.hidden = last === 0;
  }

  describe(start, shown) {
    const { length } = this.view.found;
    const found = length === this.items.length ? this.total : `${number(length)} found in ${this.total}`;
    return shown < length ? `${number(start + 1)}–${number(start + shown)} of ${found}` : found;
  }

  // Returns what a reader who was led to one row should arrive at.
  unfoldOnlyRow() {
    const row = this.view.found.length === 1 && this.view.body.querySelector("details");
    if (row) row.open = true;
    return row && row.querySelector("summary");
  }
}

// A search box and a choice of group, above a listing. `textOf` is called once for each item, at the first search.
// A link may also narrow the list to a scope, `{label, items}`, which ends when the reader searches again.
class Search {
  constructor(listing, { label, hint, groupLabel, groups, groupOf, textOf, elsewhere = () => [] }) {
    Object.assign(this, { listing, groupOf, textOf, elsewhere });
    this.words = html("input", { type: "search", placeholder: hint, autocomplete: "off", spellcheck: "false" });
    const options = groups.map(([value, text]) => html("option", { value }, text));
    this.group = html("select", { autocomplete: "off" }, html("option", { value: "" }, "All"), options);
    const fields = [html("label", {}, label, this.words), html("label", {}, groupLabel, this.group)];
    const form = html("div", { class: "search", role: "search", "aria-label": label }, fields);
    form.addEventListener("input", () => this.run());
    this.note = html("p", { class: "scope" });
    this.parts = [form, this.note, listing.element];
    travel.keepers.push(() => this.fill.bind(this, this.words.value, this.group.value, [...this.note.childNodes]));
  }

  fill(words, group, note) {
    this.words.value = words;
    this.group.value = group;
    this.note.replaceChildren();
    filled(this.note, {}, note);
  }

  run() {
    // An abridged name, copied from the page, splits into words that match.
    const words = this.words.value.toLowerCase().split(/[\s…]+/).filter(Boolean);
    const { items } = this.listing;
    const group = this.group.value;
    if (words.length) this.texts ??= items.map((item) => this.textOf(item).toLowerCase());
    const inGroup = (item) => !group || this.groupOf(item) === group;
    const hasWords = (index) => words.every((word) => this.texts[index].includes(word));
    this.listing.show(items.filter((item, index) => inGroup(item) && hasWords(index)));
    this.note.replaceChildren();
    if (words.length) filled(this.note, {}, this.elsewhere(words));
  }

  showGroup(group) {
    this.fill("", group ?? "", []);
    this.run();
    return this.group.value && this.listing.status;
  }

  showScope({ label, items }) {
    const all = button("Show all", () => {
      this.showGroup("");
      this.words.focus();
    });
    this.fill("", "", [html("span", {}, label), all]);
    this.listing.show(items);
    return this.listing.unfoldOnlyRow() || this.note;
  }
}
