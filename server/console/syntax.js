// Colors SQL, and quotes what goes into it.

import { h } from "./dom.js";

const KEYWORDS =
  `after all alter and as asc begin between by case changes commit copy create delete desc
  distinct drop else emit end exists explain false flush from full grant group having if in index inner insert
  interval into is join key lateral left like limit materialized not null on or order outer over partition
  primary replace returning revoke right select set show sink stream subscribe table then to true union update
  using values view when where window with`.split(/\s+/);

const TOKEN = /(--.*|\/\*[^]*?(?:\*\/|$)|'[^']*'?|"[^"]*"?|\d+(?:\.\d+)?|[\p{L}_][\p{L}\d_$]*)/u;
/** Longer SQL is left plain, so that typing stays quick. */
const MAX_COLORED = 50_000;

/** @param {string} token */
function style(token) {
  if (/^(--|\/\*)/.test(token)) return "comment";
  if (/^['\d]/.test(token)) return "literal";
  return KEYWORDS.includes(token.toLowerCase()) && "keyword";
}

/** @param {string} sql */
export function colored(sql) {
  if (sql.length > MAX_COLORED) return [sql];
  return sql
    .split(TOKEN)
    .map((token) => (style(token) ? h("span", { class: style(token) }, token) : token));
}

/** @param {string} text */
export const literal = (text) => `'${text.replaceAll("'", "''")}'`;

/**
 * A name as the system views list it, with its schema before the first dot.
 * @param {string} name
 */
export function identifier(name) {
  const isPlain = (/** @type {string} */ part) => /^[a-z_][a-z\d_]*$/.test(part) && !style(part);
  const parts = name.split(/\.(.*)/s, 2);
  return parts.map((part) => (isPlain(part) ? part : `"${part.replaceAll('"', '""')}"`)).join(".");
}
