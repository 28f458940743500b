// Search, figures and tables. This file is the same in every catalog, and it builds no markup.
"use strict";

// For each row. One letter can match thousands of fields.
const MOST_HITS = 8;

function setUpSearch(input, status) {
  const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
  const read = (row) => {
    const own = row.cloneNode(true);
    own.querySelectorAll(".hits, [data-unsearched]").forEach((part) => part.remove());
    const hits = [...row.querySelectorAll(".hits li")].map((item) => ({ item, words: fold(item.textContent) }));
    return { row, hits, words: fold([...own.cells].map((cell) => cell.textContent).join(" ")) };
  };
  const sections = [...document.querySelectorAll("[data-results]")].map((section) => ({
    section,
    rows: [...section.querySelectorAll("tbody tr")].map(read),
  }));

  function show({ row, hits, words }, terms) {
    const has = (hit) => (term) => hit.words.includes(term);
    const elsewhere = terms.filter((term) => !words.includes(term));
    row.hidden = !elsewhere.every((term) => hits.some((hit) => hit.words.includes(term)));
    // Those that have every word, or else those that have a word which the row does not show.
    const whole = hits.filter((hit) => terms.length && terms.every(has(hit)));
    const found = whole.length ? whole : hits.filter((hit) => elsewhere.some(has(hit)));
    const shown = new Set(found.slice(0, MOST_HITS));
    for (const hit of hits) hit.item.hidden = !shown.has(hit);
    if (hits.length) hits[0].item.parentElement.dataset.more = found.length - shown.size;
  }

  function search() {
    const terms = fold(input.value).split(/\s+/).filter(Boolean);
    const searching = terms.length > 0;
    let total = 0;
    for (const { section, rows } of sections) {
      for (const each of rows) show(each, terms);
      const found = rows.filter(({ row }) => !row.hidden).length;
      section.hidden = searching ? !found : section.dataset.results === "only";
      section.querySelector("h2 small").textContent = found;
      total += found;
    }
    document.querySelector("[data-unless-searching]").hidden = searching;
    status.hidden = !searching;
    status.textContent = `${total || "No"} ${total === 1 ? "match" : "matches"} for “${input.value.trim()}”`;
  }

  input.value = new URLSearchParams(location.search).get("q") ?? "";
  input.form.addEventListener("submit", (event) => event.preventDefault());
  input.addEventListener("input", () => {
    search();
    scrollTo(0, 0);
    // So that going back from a result returns to the results.
    history.replaceState(null, "", input.value ? `?${new URLSearchParams({ q: input.value })}` : "?");
  });
  search();
}

function setUpFigure(figure) {
  const svg = figure.querySelector("svg");
  const nodes = [...svg.querySelectorAll(".node")];
  const arrows = [...svg.querySelectorAll(".arrow")];

  function light(start) {
    const lit = new Set(start ? [start] : []);
    for (const [near, far] of start ? [["from", "to"], ["to", "from"]] : []) {
      const reached = new Set([start.dataset.id]);
      for (const id of reached) {
        for (const arrow of arrows.filter((each) => each.dataset[near] === id)) {
          reached.add(arrow.dataset[far]);
          lit.add(arrow).add(nodes[arrow.dataset[far]]);
        }
      }
    }
    for (const part of [...nodes, ...arrows]) part.classList.toggle("lit", lit.has(part));
    svg.classList.toggle("tracing", lit.size > 0);
  }
  for (const node of nodes) {
    for (const event of ["mouseenter", "focus"]) node.addEventListener(event, () => light(node));
    for (const event of ["mouseleave", "blur"]) node.addEventListener(event, () => light(null));
  }

  const canvas = svg.parentElement;
  const button = figure.querySelector(".fit");
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", canvas.classList.toggle("fitted"));
  });
  new ResizeObserver(() => {
    // A little shrinking reads better than scrolling. More than that is the reader's choice.
    const scale = (canvas.clientWidth - 32) / svg.viewBox.baseVal.width;
    canvas.classList.toggle("snug", scale >= 0.8);
    button.hidden = scale >= 0.8;
  }).observe(canvas);
  const centre = svg.querySelector(".focus rect");
  if (centre) canvas.scrollLeft = centre.x.baseVal.value + (centre.width.baseVal.value - canvas.clientWidth) / 2 + 16;
}

// On a phone a table has no head, and each cell says what it is.
function labelCells(table) {
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td + td")) cell.dataset.label = headings[cell.cellIndex];
}

const searchBox = document.getElementById("search");
const searchStatus = document.getElementById("found");
if (searchStatus) setUpSearch(searchBox, searchStatus);
document.querySelectorAll("figure").forEach(setUpFigure);
document.querySelectorAll("table").forEach(labelCells);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && document.activeElement !== searchBox) {
    event.preventDefault();
    searchBox.focus();
  }
});
