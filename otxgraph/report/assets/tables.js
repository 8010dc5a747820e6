// Tables of groups: each <tbody> is a row and what opens under it.

const opener = (group) => group.querySelector("details");

function sortBy(table, header) {
  const keys = new Map([...table.tBodies].map((group) => {
    const cell = group.rows[0].cells[header.cellIndex];
    const figure = cell.dataset.sort;
    return [group, figure === undefined ? cell.textContent.trim() : figure && Number(figure)];
  }));
  const sorted = header.getAttribute("aria-sort");
  const descending = sorted ? sorted === "ascending" : header.classList.contains("n");
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const compare = (a, b) => (typeof a === "number" ? a - b : a.localeCompare(b, "en", { numeric: true }));
  table.append(...[...keys.keys()].sort((one, other) => {
    const [a, b] = [keys.get(one), keys.get(other)];
    // What was not measured comes last, whichever way the rest runs.
    if (a === "" || b === "") return (a === "") - (b === "");
    return descending ? compare(b, a) : compare(a, b);
  }));
}

function namesAt(anchor) {
  const { line, panes } = siteAt(anchor);
  const boxes = panes.flatMap((pane) => boxesOf(pane.figure)).filter((box) => box.target);
  const described = (box) => `${box.tip} ${box.lines[0]} ${nodes[box.target.slice("node-".length)].scope}`;
  return [line, ...boxes.map(described)].join(" ");
}

function filterBy(table, input) {
  const matches = matcher(input.value);
  for (const group of table.tBodies) {
    const view = group.querySelector(".site");
    // A row without sites is searched whole.
    const cells = [...group.rows].slice(0, view ? 1 : 2).flatMap((row) => [...row.cells]);
    const heading = cells.map((cell) => cell.textContent).join(" ");
    const sites = view ? [view.dataset.site, ...[...group.querySelectorAll("[id]")].map(({ id }) => id)] : [];
    const site = matches(heading) ? null : sites.find((id) => matches(`${heading} ${namesAt(id)}`));
    group.hidden = site === undefined;
    if (site && site !== view.dataset.site) {
      showSite(group, site);
      if (opener(group).open) remember(group);
    }
  }
  const shown = [...table.tBodies].filter((group) => !group.hidden).length;
  input.nextElementSibling.value = input.value ? `${shown} of ${table.tBodies.length} rows` : "";
}

// Make the address that of what an open group shows, so that Back and a copied link lead there.
function remember(group) {
  // A notebook's frame has no address of its own.
  if (location.protocol !== "about:") history.replaceState(null, "", group.querySelector(".share").hash);
}

// Open the group that holds an element, whatever the filter, and show the site if it is one.
function openGroup(element) {
  const group = element.closest(".groups > tbody");
  const view = group.querySelector(".site");
  if (group.hidden) {
    const input = document.querySelector(`[data-filters="${group.parentElement.id}"]`);
    input.value = "";
    filterBy(group.parentElement, input);
  }
  opener(group).open = true;
  const site = element === group ? view?.dataset.typical : element.id;
  if (site !== view?.dataset.site) showSite(group, site);
  const list = element.closest(".sites");
  if (list) list.scrollTop = element.offsetTop - list.clientHeight / 2;
  return group;
}

for (const input of document.querySelectorAll("[data-filters]")) {
  const table = byId(input.dataset.filters);
  input.addEventListener("input", () => filterBy(table, input));
  for (const header of table.tHead.rows[0].cells) {
    const button = make("button", header.textContent);
    button.addEventListener("click", () => sortBy(table, header));
    header.replaceChildren(button);
  }
}

for (const group of document.querySelectorAll(".groups > tbody")) {
  group.rows[0].addEventListener("click", (event) => {
    const onSummary = event.target.closest("summary"); // The browser opens it, after this event.
    if (!onSummary && (event.target.closest("a") || !getSelection().isCollapsed)) return;
    if (!opener(group).open) remember(group);
    if (!onSummary) opener(group).open ^= true;
  });
}
