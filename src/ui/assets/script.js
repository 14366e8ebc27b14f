// Every page also works without these. The query names the version, so that a browser never mixes two.

const { search } = new URL(import.meta.url);
const [drafts, editor, forms, live] = await Promise.all(
  ["drafts", "editor", "forms", "live"].map((name) => import(`./${name}.js${search}`)),
);
drafts.start();
editor.start();
forms.start();
live.start(drafts);
document.body.dataset.ready = "";
