// Keeps a page current, and filters as one types.
// The server renders everything: this only fetches the page again, and swaps the parts marked `data-live`.

const PAUSE_MS = 250;
const RECONNECT_MS = 3000;
/** How long a button that has come under a resting pointer ignores it. */
const SETTLE_MS = 1000;
const { subject, follows } = document.body.dataset;

/** A part's HTML, but for what is new in each drawing of a form. */
const contentOf = (part) => part.innerHTML.replaceAll(/name="once" value="[^"]*"/g, "");
/** Each live part as the server last sent it. @type {Map<string, string>} */
const rendered = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, contentOf(part)]));
/** @type {EventSource | undefined} */
let stream;
let drafts;
let pointer;
let isWanted = false;
let isRunning = false;
let isPressing = false;
let hasRefusedFilter = false;
let unsettledUntil = 0;

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const buttonUnderPointer = () => pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest("button:enabled")?.value;

/** However often it is called, one request runs at a time, and one follows the last call. */
async function refresh() {
  isWanted = true;
  if (isRunning) return;
  isRunning = true;
  while (isWanted) {
    isWanted = false;
    const alarm = await fetchAndSwap().catch(() => "offline");
    for (const line of document.querySelectorAll(".alarms p")) line.hidden = line.id !== alarm;
    const isPassing = alarm === "offline" || alarm === "signed-out";
    isWanted ||= isPassing;
    await sleep(isPassing ? RECONNECT_MS : PAUSE_MS);
  }
  isRunning = false;
}

/** @returns {Promise<string | undefined>} The id of the alarm to show, if the page is not current. */
async function fetchAndSwap() {
  const address = location.href;
  const answer = await fetch(address);
  if (answer.status >= 500) return "offline";
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const isGone = [403, 404].includes(answer.status) || !!page.getElementById("no-role");
  // A page that holds typed text stays, so that the text does.
  if ((answer.redirected || isGone) && drafts.hasEdits()) return answer.redirected ? "signed-out" : "gone";
  if (answer.redirected) return location.assign(answer.url);
  if (!isGone && document.getElementById("no-role")) return location.replace(location.pathname + location.search);
  // A button that is replaced while it is held down would lose the click.
  if (isPressing) isWanted = true;
  if (isPressing || address !== location.href) return;
  const before = buttonUnderPointer();
  page.querySelectorAll("[data-live]").forEach(swap);
  if (isGone) replaceMain(page);
  else showRefusalOfFilter(page.getElementById("refusal"));
  if (buttonUnderPointer() !== before && buttonUnderPointer()) unsettledUntil = performance.now() + SETTLE_MS;
}

/** The notices of drafts stay, since they may be the only way left to that text. @param {Document} page */
function replaceMain(page) {
  const fresh = page.getElementById("main");
  if (fresh.querySelector(".empty")?.textContent === document.querySelector("main > .empty")?.textContent) return;
  page.getElementById("drafts").replaceWith(document.getElementById("drafts"));
  document.getElementById("main").replaceWith(fresh);
}

/** The refusal of a posted form stays, since a fresh page never has it. @param {Element | null} fresh */
function showRefusalOfFilter(fresh) {
  if (!fresh && !hasRefusedFilter) return;
  hasRefusedFilter = !!fresh;
  document.getElementById("refusal")?.remove();
  if (fresh) document.getElementById("main").prepend(fresh);
}

/** Keeps what was typed and what it was typed over, what was opened, and the focus. @param {Element} fresh */
function swap(fresh) {
  const part = document.getElementById(fresh.id);
  if (!part || rendered.get(fresh.id) === contentOf(fresh)) return;
  // Only the answer to a form has its question.
  if (part.querySelector("#anyway")) return;
  const edited = [...part.querySelectorAll("input[id], textarea[id], select[id]")].filter(drafts.isEdited);
  // Text that the new part has no field for keeps the old part.
  if (edited.some((control) => !fresh.querySelector(`#${CSS.escape(control.id)}`))) return;
  rendered.set(fresh.id, contentOf(fresh));
  const focused = part.contains(document.activeElement) ? document.activeElement : undefined;
  const folds = [...part.querySelectorAll("details[id]")];
  const twins = edited.map(drafts.twinsOf);
  part.replaceChildren(...fresh.childNodes);
  for (const old of folds) document.getElementById(old.id)?.toggleAttribute("open", old.open);
  edited.forEach((old, index) => {
    document.getElementById(old.id).replaceWith(old);
    for (const twin of twins[index]) old.form.elements[twin.name].value = twin.value;
  });
  if (focused?.id) document.getElementById(focused.id)?.focus({ preventScroll: true });
}

/** A browser allows a host few connections, so only a tab that is in sight holds one. */
function listen() {
  stream?.close();
  if (document.hidden) return;
  stream = new EventSource("/events");
  // The grants may have changed while no stream was open, so even a page that follows nothing looks again.
  stream.onopen = refresh;
  stream.onmessage = ({ data }) => ([follows, data].includes("*") || follows === data) && refresh();
  stream.onerror = () => {
    stream.close();
    setTimeout(listen, RECONNECT_MS);
    refresh();
  };
}

export function start(draftsModule) {
  if (subject === undefined) return;
  drafts = draftsModule;
  const filter = (form) => {
    const query = new URLSearchParams([...new FormData(form)].filter(([, value]) => value)).toString();
    history.replaceState(null, "", location.pathname + (query && `?${query}`));
    refresh();
  };
  document.addEventListener("input", ({ target: { form } }) => form?.matches("[data-filter]") && filter(form));
  for (const field of document.querySelectorAll("[data-filter] input")) if (field.value !== field.defaultValue) filter(field.form);
  for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
    document.addEventListener(name, () => (isPressing = name === "pointerdown"));
  }
  document.addEventListener("pointermove", ({ clientX: x, clientY: y }) => {
    if (x !== pointer?.x || y !== pointer?.y) unsettledUntil = 0;
    pointer = { x, y };
  });
  document.addEventListener("click", (event) => event.detail && performance.now() < unsettledUntil && event.preventDefault(), true);
  document.addEventListener("visibilitychange", listen);
  listen();
}
