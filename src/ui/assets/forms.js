// One intent, one effect. The server sees to that by itself; this only spares people its extra pages.

/** How long a form that has been sent ignores further clicks. */
const BUSY_MS = 1500;

export function start() {
  // The second click of a double click can land on the next page, and on another button.
  document.addEventListener("click", (event) => event.detail > 1 && event.target.closest("form[method=post] button") && event.preventDefault(), true);

  let lastSent = { time: -BUSY_MS };
  document.addEventListener("submit", (event) => {
    const { target: form, submitter } = event;
    if (form.method !== "post") return;
    if (form === lastSent.form && event.timeStamp - lastSent.time < BUSY_MS) return event.preventDefault();
    form.querySelector("input[name=confirmed]")?.remove();
    const question = form.elements[`ask-${submitter?.value}`]?.value;
    if (question && !confirm(question)) return event.preventDefault();
    if (question) form.append(Object.assign(document.createElement("input"), { type: "hidden", name: "confirmed" }));
    lastSent = { form, time: event.timeStamp };
    // The page stays when the answer opens in another tab, and the next click is a new intent.
    if (submitter?.formTarget) setTimeout(() => (form.elements.once.value += "+"), BUSY_MS);
  });

  // A page that comes back from the browser's memory holds forms that have been used.
  window.addEventListener("pageshow", (event) => event.persisted && location.reload());

  document.addEventListener("keydown", (event) => {
    const search = document.getElementById("search");
    if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
    event.preventDefault();
    search.focus();
  });

  // A new workspace's allowed prefixes follow its own, until they are edited.
  const allowed = document.querySelector(".starts #allowed_prefixes");
  const ownPrefix = () => {
    const { elements } = allowed.form;
    return elements[{ live: "prefix", git: "source_prefix" }[elements.start.value]]?.value.trim() ?? "";
  };
  // A form that was refused, or a draft, comes back with the two as they were.
  let followed = allowed && ownPrefix();
  allowed?.form.addEventListener("input", ({ target }) => {
    if (target !== allowed && allowed.value.trim() === followed) allowed.value = ownPrefix();
    followed = ownPrefix();
  });

  // On a phone the sections are one row, which scrolls.
  const section = document.querySelector(".top nav [aria-current]");
  section?.parentElement.scrollTo(section.offsetLeft - innerWidth / 2, 0);

  document.querySelector("#refusal, #saved")?.scrollIntoView({ block: "nearest" });
}
