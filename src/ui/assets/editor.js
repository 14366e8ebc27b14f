// Keeps the editor's line numbers and height in step with its text, and goes to the line that an error links to.

const LEAST_ROWS = 6;

function fit(area) {
  const gutter = area.previousElementSibling;
  const lines = area.value.split("\n").length;
  area.rows = Math.max(lines + 1, LEAST_ROWS);
  if (gutter.textContent.split("\n").length - 1 === lines) return;
  gutter.textContent = Array.from({ length: lines }, (_, index) => `${index + 1}\n`).join("");
}

function goTo(fragment) {
  const [, file, line] = fragment.match(/^#line-([0-9a-f]*)-(\d+)$/) ?? [];
  const area = file && [...document.querySelectorAll(`textarea[data-file="${file}"]`)].find((area) => area.checkVisibility());
  if (!area) return false;
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  const top = area.getBoundingClientRect().top + (line - 1) * parseFloat(getComputedStyle(area).lineHeight);
  scrollBy(0, top - innerHeight / 3);
  return true;
}

export function start() {
  document.querySelectorAll(".code textarea").forEach(fit);
  document.addEventListener("input", ({ target }) => target.matches(".code textarea") && fit(target));
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#line-']");
    if (link && goTo(link.hash)) event.preventDefault();
  });
  goTo(location.hash);
}
