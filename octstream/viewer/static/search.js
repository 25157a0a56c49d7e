// Finding a volume by what the list shows of it: its name, its folders and its date.

import { dated, fullName } from "./page.js";

const DATE = /^(\d{4}-\d\d?(-\d{0,2})?|\d\d:\d\d(:\d\d)?)$/;
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}]/u;
const [SAME, SAME_LETTERS, SAME_WORDS, IN_ORDER, WHOLE, BEGUN, INSIDE, OTHER_NUMBER, NONE] = Array(9).keys();

const letters = (text) => text.normalize("NFKD").replace(/\p{Diacritic}(?<=\p{M})/gu, "").toUpperCase().trim();

/** Runs of letters, and numbers without their leading zeros. */
const words = (text) => letters(text).match(/[\p{L}\p{M}]+|\p{N}+/gu)?.map((word) => word.replace(/^0+(?=\d)/, "")) ?? [];

/** The volumes that match, best first, and whether the first is plainly the one that is meant. */
export function search(volumes, query) {
  const typed = query.trim().split(/\s+/);
  const [exact, folded, dates] = [query.trim().normalize(), letters(query), typed.filter((part) => DATE.test(part))];
  const [all, undated] = [words(query), words(typed.filter((part) => !DATE.test(part)).join(" "))];
  const rank = (volume) => {
    const names = [fullName(volume), volume.volume.trim()];
    const { plain, held } = (volume.searched ??= { plain: names.map(letters), held: words(names[0]) });
    if (names.some((name) => name.normalize() === exact)) return SAME;
    if (plain.includes(folded)) return SAME_LETTERS;
    if (!all.length) return plain[0].includes(folded) ? INSIDE : NONE;
    const isDated = dates.length && dates.every((date) => ` ${dated(volume.created)}`.includes(` ${date}`));
    return Math.min(rankWords(all, held), isDated ? Math.max(rankWords(undated, held), WHOLE) : NONE);
  };
  const ranked = volumes.map((volume) => ({ volume, rank: rank(volume) })).filter((each) => each.rank < NONE);
  ranked.sort((one, other) => one.rank - other.rank);
  const best = ranked[0]?.rank;
  // "12" finds 120 only while there is no 12, for a number that is still being typed.
  const found = ranked.filter((each) => each.rank < OTHER_NUMBER || best === OTHER_NUMBER);
  const rivals = new Set(ranked.filter((each) => each.rank === best).map((each) => fullName(each.volume)));
  return { matches: found.map((each) => each.volume), isPlain: best < OTHER_NUMBER && rivals.size === 1 };
}

function rankWords(wanted, held) {
  if (`${wanted}` === `${held}`) return SAME_WORDS;
  if (`,${held},`.includes(`,${wanted},`)) return IN_ORDER;
  return Math.max(WHOLE, ...wanted.map((word, n) => {
    if (held.includes(word)) return WHOLE;
    const isBegun = held.some((each) => each.startsWith(word));
    if (/^\p{N}/u.test(word)) return isBegun && n === wanted.length - 1 ? OTHER_NUMBER : NONE;
    if (isBegun) return BEGUN;
    return (word.length > 2 || UNSPACED.test(word)) && held.some((each) => each.includes(word)) ? INSIDE : NONE;
  }));
}
