// What a run prints and draws. It is plain data of a bounded size, so that no code can flood the page.

export type Output = { kind: "text"; text: string } | Picture;

/** `notes` say what the picture leaves out. */
export type Picture = { title: string; notes: string[] } & (
  | { kind: "plot"; series: { label: string; points: Point[]; dots: boolean }[] }
  | { kind: "bars"; bars: { label: string; value: number }[] }
  | { kind: "heatmap"; values: number[]; rows: string[]; columns: string[] }
  | { kind: "tokens"; tokens: { text: string; shade: number }[]; ruled: boolean }
);

type Point = [x: number, y: number];
type Numbers = ArrayLike<number>;
export type Canvas = ReturnType<typeof openCanvas>;

const MOST = {
  outputs: 200,
  pictures: 20,
  characters: 2000,
  series: 6,
  points: 2000,
  bars: 40,
  side: 256,
  tokens: 1000,
};
const REDRAW_MS = 100;

/** `show` gets each output and its place. A picture with the title of an earlier one takes that one's place. */
export function openCanvas(show: (place: number, output: Output) => void) {
  const places = new Map<string, number>();
  const redraws = new Map<number, Output>();
  let [count, redrawnAt, full, closed] = [0, 0, false, false];

  function redraw(): void {
    for (const [place, output] of redraws) show(place, output);
    redraws.clear();
    redrawnAt = performance.now();
  }

  function add(output: Output): void {
    if (closed) return;
    const place = output.kind === "text" ? undefined : places.get(output.title);
    if (place !== undefined) {
      redraws.set(place, output);
      if (performance.now() - redrawnAt > REDRAW_MS) redraw();
    } else if (count < MOST.outputs && (output.kind === "text" || places.size < MOST.pictures)) {
      if (output.kind !== "text") places.set(output.title, count);
      show(count++, output);
    } else if (!full) {
      full = true;
      show(count++, {
        kind: "text",
        text: `Only the first ${MOST.outputs} outputs and ${MOST.pictures} pictures are shown.`,
      });
    }
  }

  return {
    print(...values: unknown[]): void {
      add({ kind: "text", text: textOf(values.map((value) => describe(value)).join(" ")) });
    },

    /** A curve for each name. Without `xs`, they count from 1. The one named `dotted` is drawn as dots. */
    plot(title: string, curves: Record<string, Numbers>, xs?: Numbers, dotted?: string): void {
      const notes: string[] = [];
      const series = entriesOf("plot", curves, MOST.series, notes).map(([label, list]) => {
        const [ys, places] = [listOf("plot", list), xs && listOf("plot", xs)];
        if (places && places.length < ys.length)
          throw new Error(`plot needs an x for each of ${label}'s ${ys.length} values.`);
        const points = ys.map((y, i): Point => [+(places?.[i] ?? i + 1), +y]);
        const finite = points.filter((point) => point.every(Number.isFinite)).sort(([a], [b]) => a - b);
        if (finite.length < points.length)
          notes.push(`${label} is NaN or infinite at ${points.length - finite.length} of ${points.length} points`);
        return { label, points: thinned(finite), dots: label === dotted };
      });
      add({ kind: "plot", title: textOf(title), series, notes });
    },

    bars(title: string, values: Record<string, number>): void {
      const notes: string[] = [];
      const bars = entriesOf("bars", values, MOST.bars, notes).map(([label, value]) => ({ label, value: +value }));
      add({ kind: "bars", title: textOf(title), bars, notes });
    },

    /** `values` is row-major, as `read()` gives it. */
    heatmap(title: string, values: Numbers, rowNames: ArrayLike<unknown>, columnNames = rowNames): void {
      if ([rowNames, columnNames].some((names) => typeof names?.length !== "number")) {
        throw new Error("heatmap takes a title, the values, a list of the rows' names, and one of the columns'.");
      }
      const [all, height, width] = [listOf("heatmap", values), rowNames.length, columnNames.length];
      if (all.length !== height * width)
        throw new Error(`heatmap needs ${height} × ${width} values, not ${all.length}.`);
      const [down, across] = [height, width].map((length) => Math.ceil(length / MOST.side) || 1);
      const [rows, columns] = [namesOf(rowNames, down), namesOf(columnNames, across)];
      const cells = Array<number>(rows.length * columns.length).fill(0);
      for (const [at, value] of all.entries()) {
        const cell = Math.floor(at / width / down) * columns.length + Math.floor((at % width) / across);
        if (Number.isNaN(+value) || Math.abs(value) > Math.abs(cells[cell])) cells[cell] = +value;
      }
      const notes = down * across > 1 ? [`each cell is the furthest from zero of ${down} × ${across} values`] : [];
      add({ kind: "heatmap", title: textOf(title), values: cells, rows, columns, notes });
    },

    /** `shades` go from -1 to 1. Without them, the ends of the pieces are marked. */
    tokens(title: string, pieces: ArrayLike<string>, shades?: Numbers): void {
      const notes: string[] = [];
      const tokens = firstOf(listOf("tokens", pieces), MOST.tokens, notes).map((piece, i) => ({
        text: textOf(piece),
        shade: shades ? +shades[i] : 0.5 * (i % 2),
      }));
      add({ kind: "tokens", title: textOf(title), tokens, ruled: !shades, notes });
    },

    close(): void {
      redraw();
      closed = true;
    },
  };
}

function textOf(value: unknown): string {
  const text = String(value);
  return text.length > MOST.characters ? `${text.slice(0, MOST.characters)}…` : text;
}

function listOf<T>(picture: string, list: ArrayLike<T>): T[] {
  if (typeof list?.length !== "number") throw new Error(`${picture} needs a list. For a tensor, await its read().`);
  return Array.from(list);
}

function firstOf<T>(list: T[], most: number, notes: string[]): T[] {
  if (list.length > most) notes.push(`the first ${most} of ${list.length}`);
  return list.slice(0, most);
}

function entriesOf<T>(picture: string, named: Record<string, T>, most: number, notes: string[]): [string, T][] {
  if (named?.constructor !== Object) throw new Error(`${picture} takes a title, and then values by name: { a, b }.`);
  return firstOf(Object.entries(named), most, notes).map(([name, value]) => [textOf(name), value]);
}

function chunksOf<T>(list: T[], size: number): T[][] {
  return Array.from({ length: Math.ceil(list.length / size) }, (_, at) => list.slice(at * size, (at + 1) * size));
}

/** A name for each `size` rows or columns that are drawn as one. */
function namesOf(names: ArrayLike<unknown>, size: number): string[] {
  return chunksOf(Array.from(names), size).map((chunk) =>
    textOf(chunk.length > 1 ? `${chunk[0]}–${chunk.at(-1)}` : chunk[0]),
  );
}

/** A long curve keeps the lowest and the highest point of each stretch, so no spike is lost. */
function thinned(points: Point[]): Point[] {
  if (points.length <= MOST.points) return points;
  return chunksOf(points, Math.ceil((2 * points.length) / MOST.points)).flatMap((chunk) => {
    const sorted = chunk.toSorted(([, a], [, b]) => a - b);
    return chunk.filter((point) => point === sorted[0] || point === sorted.at(-1));
  });
}

/** Seven digits are all that an f32 has. */
function describe(value: unknown, depth = 0): string {
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(7)));
  if (typeof value !== "object" || value === null || value instanceof Error) return String(value);
  if (value instanceof Promise) return "Promise (await it)";
  if ("shape" in value && "dtype" in value) return `Tensor of shape [${value.shape}]`;
  const inner = (part: unknown): string => {
    if (typeof part === "string") return JSON.stringify(part);
    return depth > 2 && typeof part === "object" ? "…" : describe(part, depth + 1);
  };
  const isList = Symbol.iterator in value;
  const parts: string[] = [];
  for (const part of isList ? (value as Iterable<unknown>) : Object.entries(value)) {
    if (parts.length === 24) return isList ? `[${parts.join(", ")}, …]` : `{ ${parts.join(", ")}, … }`;
    parts.push(isList ? inner(part) : `${(part as unknown[])[0]}: ${inner((part as unknown[])[1])}`);
  }
  return isList ? `[${parts.join(", ")}]` : `{ ${parts.join(", ")} }`;
}
