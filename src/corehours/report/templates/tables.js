// Adds sorting, filtering and a CSV download to each table.
const NULL_TEXT = "-";
const collator = new Intl.Collator(undefined, { numeric: true });

function compareCells(first, second) {
  if (first.dataset.key) return first.dataset.key - second.dataset.key;
  return collator.compare(first.textContent, second.textContent);
}

// The first click sorts numbers descending and text ascending, and each further click reverses. Nulls stay last.
function sortRows(body, header) {
  const isAscending = header.ariaSort ? header.ariaSort === "descending" : !header.matches(".number");
  for (const sibling of header.parentElement.children) sibling.ariaSort = null;
  header.ariaSort = isAscending ? "ascending" : "descending";
  const rows = [...body.rows].sort((...pair) => {
    const [first, second] = pair.map((row) => row.cells[header.cellIndex]);
    const nullOrder = (first.textContent === NULL_TEXT) - (second.textContent === NULL_TEXT);
    return nullOrder || (isAscending ? 1 : -1) * compareCells(first, second);
  });
  body.append(...rows);
}

// Shows the rows that contain every term of `query`, ignoring case.
function filterRows(body, query) {
  const terms = query.toLowerCase().split(/\s+/);
  for (const row of body.rows) {
    const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !terms.every((term) => text.includes(term));
  }
}

function downloadCsv(container) {
  const csv = JSON.parse(container.querySelector(":scope > script").textContent);
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  link.download = `${container.querySelector("h3").textContent.toLowerCase().replace(/\W+/g, "-")}.csv`;
  link.click();
}

for (const container of document.querySelectorAll(".table")) {
  const body = container.querySelector("tbody");
  for (const header of container.querySelectorAll("th")) header.onclick = () => sortRows(body, header);
  container.querySelector("input").oninput = ({ target }) => filterRows(body, target.value);
  container.querySelector(".download")?.addEventListener("click", () => downloadCsv(container));
}
