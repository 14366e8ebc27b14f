// Keeps a page current, and filters as one types. Every page also works without it.
// The server renders everything: this only fetches the page again, and swaps the parts marked `data-live`.

const PAUSE_MS = 250;
const RECONNECT_MS = 3000;
const follows = document.body.dataset.follows;
const offline = document.getElementById("offline");

/** Each live part's HTML as the server last sent it. @type {Map<string, string>} */
const rendered = new Map([...document.querySelectorAll("[data-live]")].map((part) => [part.id, part.innerHTML]));
/** @type {EventSource | undefined} */
let stream;
let isWanted = false;
let isRunning = false;
let isPressing = false;

/** @param {number} milliseconds */
const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** However often it is called, one request runs at a time, and one follows the last call. */
async function refresh() {
  isWanted = true;
  if (isRunning) return;
  isRunning = true;
  while (isWanted) {
    isWanted = false;
    offline.hidden = await fetchAndSwap().catch(() => false);
    isWanted ||= !offline.hidden;
    await sleep(offline.hidden ? PAUSE_MS : RECONNECT_MS);
  }
  isRunning = false;
}

/** @returns {Promise<boolean>} Whether the page is current. */
async function fetchAndSwap() {
  const address = location.href;
  const answer = await fetch(address);
  if (answer.redirected) {
    // The session has ended. What was typed stays until it is sent, after signing in again in another tab.
    if ([...document.querySelectorAll("textarea")].some((area) => area.value !== area.defaultValue)) return false;
    location.assign(answer.url);
  }
  if (!answer.ok) return answer.status < 500;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  // A button that is replaced while it is held down would lose the click.
  if (isPressing) isWanted = true;
  else if (address === location.href) page.querySelectorAll("[data-live]").forEach(swap);
  return true;
}

/** Keeps what was typed, what was opened and the focus. @param {Element} fresh */
function swap(fresh) {
  const part = document.getElementById(fresh.id);
  if (!part || rendered.get(fresh.id) === fresh.innerHTML) return;
  rendered.set(fresh.id, fresh.innerHTML);
  const focused = part.contains(document.activeElement) ? document.activeElement : undefined;
  const kept = [...part.querySelectorAll("textarea[id], details[id]")];
  part.replaceChildren(...fresh.childNodes);
  for (const old of kept) {
    const twin = document.getElementById(old.id);
    if (old instanceof HTMLDetailsElement) twin?.toggleAttribute("open", old.open);
    else if (twin) twin.replaceWith(old);
    else if (old.value) part.querySelector("form")?.append(old.closest(".field"));
  }
  if (focused?.id) document.getElementById(focused.id)?.focus({ preventScroll: true });
}

/** A browser allows a host few connections, so only a tab that is in sight holds one. */
function listen() {
  stream?.close();
  if (!follows || document.hidden) return;
  stream = new EventSource("/events");
  stream.onopen = refresh;
  stream.onmessage = ({ data }) => (follows === "*" || follows === data) && refresh();
  stream.onerror = () => {
    stream.close();
    setTimeout(listen, RECONNECT_MS);
    refresh();
  };
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-filter]")) return;
  const query = new URLSearchParams([...new FormData(target.form)].filter(([, value]) => value)).toString();
  history.replaceState(null, "", location.pathname + (query && `?${query}`));
  refresh();
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  const search = document.getElementById("search");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});

for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu"]) {
  document.addEventListener(name, () => (isPressing = name === "pointerdown"));
}
document.addEventListener("visibilitychange", listen);
listen();
