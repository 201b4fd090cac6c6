// Numbers as people read them. A missing one is a dash.

/** @typedef {string | number | null | undefined} Amount */

/** @type {(write: (value: number) => string) => (amount: Amount) => string} */
const orDash = (write) => (amount) =>
  amount === null || amount === undefined ? "–" : write(Number(amount));

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = orDash(whole.format);
export const compact = orDash(brief.format);
export const rate = orDash((value) => `${brief.format(value)}/s`);

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(value / 1024 ** power).toFixed(power && 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const duration = orDash((ms) => {
  if (ms < 1000) return `${ms.toFixed(ms < 10 ? 1 : 0)} ms`;
  if (ms < 120_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
});

/** @type {(amount: number, noun: string) => string} */
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

/** @type {(text: string, most: number) => string} */
export const clip = (text, most) =>
  text.length > most ? `${text.slice(0, most - 1).toWellFormed()}…` : text;

/** @type {(amounts: Amount[]) => number} */
export const sum = (amounts) =>
  amounts.map((amount) => Number(amount ?? 0)).reduce((a, b) => a + b, 0);
