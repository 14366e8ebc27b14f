// Keeps what was typed into a form with an id until it is saved or discarded, for as long as the tab is open.
// With a field goes what it was typed over, `was-NAME` or `from-NAME`. A form's `data-base` part is kept whole, as the
// server drew it. So the server can still tell what its author has not seen.
// A secret is not kept, so leaving one behind asks first.

const { subject, answer } = document.body.dataset;
const notices = document.getElementById("drafts");
const prefix = `draft ${JSON.stringify(subject)} `;
/** Controls whose text came back from the server unsaved, and so looks like their default. */
const unsent = new WeakSet();
let isLeavingByChoice = false;
let isKept = true;

const keyOf = (form) => `${prefix}${location.pathname}#${form.getAttribute("id")}`;
const controls = (root) => [...root.querySelectorAll("input[name]:not([type=hidden]), textarea[name], select[name]")];
const isTickable = (control) => control.type === "checkbox" || control.type === "radio";
const isUnkeepable = (control) => control.matches("[data-secret], [type=file]");
const valueOf = (control) => (isTickable(control) ? String(control.checked) : control.value);
const named = (form, name) => form.querySelector(`[name="${CSS.escape(name)}"]`);

function defaultOf(control) {
  if (isTickable(control)) return String(control.defaultChecked);
  if (control.options) return ([...control.options].find((option) => option.defaultSelected) ?? control.options[0])?.value;
  return control.defaultValue;
}

/** The hidden fields that say what a control's text was typed over. */
export const twinsOf = (control) =>
  ["was-", "from-"].map((start) => named(control.form, start + control.name)).filter(Boolean);

export function isEdited(control) {
  if (control.form?.method !== "post") return false;
  const was = named(control.form, `was-${control.name}`);
  return valueOf(control) !== (was ? was.value : defaultOf(control)) || (!was && unsent.has(control) && valueOf(control) !== "");
}

export const hasEdits = () => controls(document).some(isEdited);

function save(form) {
  const edited = controls(form).filter((control) => isEdited(control) && !isUnkeepable(control));
  const draft = {
    title: document.title.replace(/ · kvplan$/, ""),
    address: location.pathname + location.search.replace(/[?&]saved=true/, ""),
    controls: edited.map((control) => [control.id, valueOf(control), control.labels[0]?.textContent]),
    hidden: edited.flatMap(twinsOf).map((field) => [field.name, field.value]),
    // The parser drops a text area's first newline, which must not be one of the text's.
    base: form.querySelector("[data-base]")?.innerHTML.replaceAll(/<textarea[^>]*>/g, "$&\n"),
  };
  try {
    // A choice between ways to start is no work yet.
    if (edited.some((control) => control.type !== "radio")) sessionStorage.setItem(keyOf(form), JSON.stringify(draft));
    else sessionStorage.removeItem(keyOf(form));
    isKept = true;
  } catch {
    isKept = false;
  }
}

function restore(form, draft) {
  const base = form.querySelector("[data-base]");
  if (base && draft.base) base.innerHTML = draft.base;
  for (const [id, value, label] of draft.controls) {
    const control = form.querySelector(`#${CSS.escape(id)}`) ?? (["true", "false"].includes(value) ? null : addArea(form, id, label));
    if (!control) continue;
    control[isTickable(control) ? "checked" : "value"] = isTickable(control) ? value === "true" : value;
    if (valueOf(control) === defaultOf(control)) unsent.add(control);
    control.closest("details")?.toggleAttribute("open", true);
  }
  for (const [name, value] of draft.hidden) {
    (named(form, name) ?? form.appendChild(element("input", { type: "hidden", name }))).value = value;
  }
}

/** For text whose field the page no longer has. */
function addArea(form, id, label) {
  const area = element("textarea", { id, name: id, rows: 8 });
  const field = element("div", { className: "field" }, element("label", { htmlFor: id }, label ?? id), area);
  form.insertBefore(field, form.querySelector(":scope > .buttons"));
  return area;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** Its page may be gone, with the record that it was about. */
function readable(draft) {
  const texts = draft.controls.filter(([, value]) => !["true", "false"].includes(value));
  const parts = texts.flatMap(([id, value, label]) => [element("b", {}, label ?? id), element("pre", {}, value)]);
  return element("details", { className: "more" }, element("summary", {}, "Read it here"), element("div", { className: "stack" }, ...parts));
}

function announce(key, isHere, ...words) {
  const discard = element("button", { type: "button", className: "small" }, "Discard it");
  const notice = element("div", { className: "notice neutral" }, element("div", { className: "grow" }, ...words), discard);
  discard.onclick = () => {
    sessionStorage.removeItem(key);
    notice.remove();
    isLeavingByChoice = true;
    if (isHere) location.replace(location.pathname + location.search);
  };
  notices.append(notice);
}

export function start() {
  const [sent, saves] = JSON.parse(sessionStorage.getItem("sent")) ?? [];
  sessionStorage.removeItem("sent");
  if (subject === undefined) return;
  const wasRedirected = performance.getEntriesByType("navigation")[0]?.redirectCount > 0;
  if (saves && (wasRedirected || answer === "accepted")) sessionStorage.removeItem(sent);

  const forms = new Map([...document.querySelectorAll("form[method=post][id]")].map((form) => [keyOf(form), form]));
  const returned = answer === "unsent" ? forms.get(sent) : undefined;
  if (returned) {
    controls(returned).forEach((control) => unsent.add(control));
    save(returned);
  }
  for (const key of Object.keys(sessionStorage).filter((key) => key.startsWith(prefix))) {
    const [form, draft] = [forms.get(key), JSON.parse(sessionStorage.getItem(key))];
    if (!form) {
      announce(key, false, "You have unsaved text in ", element("a", { href: draft.address }, draft.title), ".", readable(draft));
    } else if (form !== returned) {
      restore(form, draft);
      announce(key, true, "What you typed here earlier is back, and is not saved yet.");
    }
  }
  // Someone may have begun to type before this script was loaded.
  forms.forEach((form) => controls(form).some(isEdited) && save(form));

  document.addEventListener("input", ({ target: { form } }) => form?.matches("[method=post][id]") && save(form));
  document.addEventListener("click", ({ target }) => (isLeavingByChoice ||= !!target.closest("a[href^='/']:not([target])")));
  window.addEventListener("submit", (event) => {
    const { target: form, submitter } = event;
    if (event.defaultPrevented || submitter?.formTarget) return;
    isLeavingByChoice = true;
    form.dataset.isSent = "";
    if (form.matches(".account")) sessionStorage.clear();
    // A form may say which of its buttons save the text. After any other, the draft stays.
    const saves = form.dataset.savedBy?.split(" ").includes(submitter?.value) ?? true;
    if (form.matches("[method=post][id]")) sessionStorage.setItem("sent", JSON.stringify([keyOf(form), saves]));
  });
  // A draft outlives a link, but not the tab.
  window.addEventListener("beforeunload", (event) => {
    const left = controls(document).filter((control) => isEdited(control) && control.type !== "radio" && !("isSent" in control.form.dataset));
    if (left.some((control) => isUnkeepable(control) || !isKept || !isLeavingByChoice)) event.preventDefault();
    isLeavingByChoice = false;
  });
}
