// Builds and updates elements. Text only ever becomes text nodes and attributes, never markup.

/** @typedef {Node | string | null | undefined | false} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/** @param {string} namespace */
function builder(namespace) {
  /** @type {(tag: string, attributes?: Attributes, ...children: (Child | Child[])[]) => Element} */
  return (tag, attributes = {}, ...children) => {
    const element = document.createElementNS(namespace, tag);
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== false && value !== null && value !== undefined)
        element.setAttribute(name, String(value));
    }
    for (const child of children.flat()) if (child) element.append(child);
    return element;
  };
}

export const h = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Gives `parent` these children by changing only what differs, so that a refresh keeps the
 * reader's focus, selection and scroll position.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const wanted = children.flatMap((child) =>
    child ? [typeof child === "string" ? new Text(child) : child] : [],
  );
  const present = [...parent.childNodes];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((node, index) => {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element && node instanceof Element) {
      for (const name of old.getAttributeNames())
        if (!node.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of node.attributes)
        if (old.getAttribute(name) !== value) old.setAttribute(name, value);
      show(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {[title: Child, cell: (row: Row) => Child | Child[], style?: string][]} columns
 */
export function table(rows, columns) {
  const titles = columns.map(([title, , style]) => h("th", { class: style }, title));
  const lines = rows.map((row) =>
    h(
      "tr",
      {},
      columns.map(([, cell, style]) => h("td", { class: style }, cell(row))),
    ),
  );
  return h(
    "div",
    { class: "scroll" },
    h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines)),
  );
}

/** @type {(title: string, ...body: Child[]) => Element} */
export const card = (title, ...body) => h("section", { class: "card" }, h("h2", {}, title), body);

/** @type {(...text: Child[]) => Element} */
export const empty = (...text) => h("p", { class: "empty" }, text);

/**
 * @param {import("./api.js").Report} report
 * @param {"bad" | "warn"} tone
 */
export function banner({ code, message, detail, hint, context }, tone = "bad") {
  const more = [detail, hint, context].map((text) => text && h("div", {}, text));
  return h(
    "div",
    { class: `alert ${tone}`, role: "alert" },
    h("strong", {}, message),
    code && h("code", {}, code),
    more,
  );
}
