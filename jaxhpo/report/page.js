"use strict";
const table = document.querySelector("table.sortable");
const headings = [...table.tHead.rows[0].cells];
const words = new Intl.Collator("en", { numeric: true });

function keyOf(cell) {
  const text = cell.textContent;
  return { text, number: text === "" ? NaN : Number(cell.dataset.key ?? text) };
}

// Numbers come before words, and empty cells come last in either direction.
function compare(a, b, direction) {
  if (a.text === "" || b.text === "") return (a.text === "") - (b.text === "");
  const kinds = isNaN(a.number) - isNaN(b.number);
  if (kinds) return kinds;
  return direction * (isNaN(a.number) ? words.compare(a.text, b.text) : a.number - b.number);
}

headings.forEach((heading, column) =>
  heading.addEventListener("click", () => {
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const keyed = [...table.tBodies[0].rows].map((row) => [keyOf(row.cells[column]), row]);
    keyed.sort(([a], [b]) => compare(a, b, direction));
    table.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
  }),
);
