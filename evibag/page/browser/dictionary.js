// The data dictionary: one search over the columns of every table, then each mapping's rules and each schema.

const tableName = (path) => path.replace("data/projections/", "");
const bullets = (texts) => texts.length && html("ul", {}, texts.map((text) => html("li", {}, text)));

function columnCells({ column, table: name, type, encoding, source, meaning }) {
  return [[code(column), aside(name)], type, encoding, [source && code(source), meaning && html("div", {}, meaning)]];
}

function columnSearch(tables) {
  const listing = new Listing({
    style: "columns",
    headings: ["Column", "Type", "Encoding", "Source or meaning"],
    noun: "column",
    items: tables.flatMap(({ path, columns }) => columns.map((column) => ({ ...column, table: tableName(path) }))),
    cells: columnCells,
    pageSize: 15,
  });
  const search = new Search(listing, {
    label: "Search the columns",
    hint: "Name, type, source field or meaning",
    groupLabel: "Table",
    groups: tables.map(({ path, columns }) => [tableName(path), `${tableName(path)} (${number(columns.length)})`]),
    groupOf: (column) => column.table,
    textOf: (column) => Object.values(column).join(" "),
  });
  return search.parts;
}

function mappingRules(projection) {
  const described = ({ path, rows, row_order, sources }) => [
    code(tableName(path)),
    `: ${counted(rows, "row")}${sources.length ? ` from ${sources.join(", ")}` : ""}. ${row_order}`,
  ];
  return facts([
    ["Tables", bullets(projection.tables.map(described))],
    ["Encodings", bullets(projection.encodings.map(({ name, rule }) => [code(name), `: ${rule}`]))],
    ["Nulls", bullets(projection.null_rules)],
    ["References", projection.references],
    ["What is lost", bullets(projection.losses)],
    ["Left out", number(projection.left_out)],
  ]);
}

function mappingCard(projection) {
  const summary = [html("strong", {}, projection.mapping), aside(projection.target)];
  return html("div", { class: "card" }, folded(summary, () => mappingRules(projection)));
}

function dictionaryParts({ contracts, projections }) {
  const tables = projections.flatMap((projection) => projection.tables);
  const schemas = contracts.map(({ contract, raes, schema }) => [contract, raes, code(schema)]);
  return [
    ...(tables.length ? columnSearch(tables) : [html("p", {}, "The bundle has no projected tables, so no columns.")]),
    projections.length && html("h3", {}, "Mappings"),
    ...projections.map(mappingCard),
    schemas.length && html("h3", {}, "Schemas"),
    schemas.length && table("schemas", ["Contract", "RAES release", "Schema"], schemas),
  ].filter(Boolean);
}
