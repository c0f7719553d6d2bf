// Tables of any length. Only one page of rows is ever in the document, and a search is one pass over the items.

class Listing {
  constructor({ style, headings, noun, items, cells, pageSize }) {
    Object.assign(this, { style, headings, noun, items, cells, pageSize });
    this.rows = html("div");
    this.status = html("span", { role: "status" });
    this.previous = button("Previous", () => this.turnTo(this.page - 1));
    this.next = button("Next", () => this.turnTo(this.page + 1));
    this.bar = html("div", { class: "pager" }, this.status, this.previous, this.next);
    this.element = html("div", { class: "listing" }, this.bar, this.rows);
    this.show(items);
  }

  show(found) {
    this.found = found;
    this.turnTo(0);
  }

  turnTo(page) {
    const last = Math.max(Math.ceil(this.found.length / this.pageSize) - 1, 0);
    if (page < 0 || page > last) return;
    this.page = page;
    const start = page * this.pageSize;
    const shown = this.found.slice(start, start + this.pageSize);
    this.rows.replaceChildren(shown.length ? table(this.style, this.headings, shown.map(this.cells)) : "");
    this.status.textContent = this.describe(start, shown.length);
    // A button that is really disabled would drop the keyboard's focus.
    this.previous.setAttribute("aria-disabled", page === 0);
    this.next.setAttribute("aria-disabled", page === last);
    this.previous.hidden = this.next.hidden = last === 0;
  }

  describe(start, shown) {
    const all = counted(this.items.length, this.noun);
    const found = this.found.length === this.items.length ? all : `${number(this.found.length)} found in ${all}`;
    return shown < this.found.length ? `${number(start + 1)}–${number(start + shown)} of ${found}` : found;
  }
}

// A search box and a choice of group, above a listing. `textOf` is called once for each item, at the first search.
class Search {
  constructor(listing, { label, hint, groupLabel, groups, groupOf, textOf }) {
    Object.assign(this, { listing, groupOf, textOf });
    this.words = html("input", { type: "search", placeholder: hint, autocomplete: "off", spellcheck: "false" });
    const options = groups.map(([value, text]) => html("option", { value }, text));
    this.group = html("select", {}, html("option", { value: "" }, "All"), options);
    const fields = [html("label", {}, label, this.words), html("label", {}, groupLabel, this.group)];
    this.element = html("div", { class: "search", role: "search", "aria-label": label }, fields);
    this.element.addEventListener("input", () => this.run());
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
  }

  open(words, group = "") {
    this.words.value = words;
    this.group.value = group;
    this.run();
    this.element.closest("section").scrollIntoView();
    this.group.focus({ preventScroll: true });
  }
}
