// What a run prints and draws. It is plain data of a bounded size, so that no code can flood the page.

export type Output =
  | { kind: "text"; text: string }
  | { kind: "plot"; title: string; series: { label: string; points: [number, number][]; dots: boolean }[] }
  | { kind: "bars"; title: string; bars: { label: string; value: number }[] }
  | { kind: "heatmap"; title: string; values: number[]; rows: string[]; columns: string[] }
  | { kind: "tokens"; title: string; tokens: { text: string; shade: number }[]; ruled: boolean };

type Numbers = ArrayLike<number>;
export type Canvas = ReturnType<typeof openCanvas>;

const MOST = {
  outputs: 200,
  pictures: 20,
  characters: 2000,
  series: 6,
  points: 2000,
  bars: 40,
  side: 48,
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
      const series = entriesOf("plot", curves, MOST.series).map(([label, ys]) => {
        const points = listOf("plot", ys, MOST.points).map((y, i): [number, number] => [+(xs?.[i] ?? i + 1), +y]);
        const ordered = points.filter(([x]) => Number.isFinite(x)).sort(([a], [b]) => a - b);
        return { label, points: ordered, dots: label === dotted };
      });
      add({ kind: "plot", title: textOf(title), series });
    },

    bars(title: string, values: Record<string, number>): void {
      const bars = entriesOf("bars", values, MOST.bars).map(([label, value]) => ({ label, value: +value }));
      add({ kind: "bars", title: textOf(title), bars });
    },

    /** `values` is row-major, as `read()` gives it. */
    heatmap(title: string, values: Numbers, rowNames: ArrayLike<unknown>, columnNames = rowNames): void {
      const [rows, columns] = [rowNames, columnNames].map((names) => listOf("heatmap", names, MOST.side).map(textOf));
      if (values?.length !== rowNames.length * columnNames.length) {
        throw new Error(`heatmap needs ${rowNames.length} × ${columnNames.length} values, not ${values?.length}.`);
      }
      const cells = rows.flatMap((_, row) => columns.map((_, column) => +values[row * columnNames.length + column]));
      add({ kind: "heatmap", title: textOf(title), values: cells, rows, columns });
    },

    /** `shades` go from -1 to 1. Without them, the ends of the pieces are marked. */
    tokens(title: string, pieces: ArrayLike<string>, shades?: Numbers): void {
      const tokens = listOf("tokens", pieces, MOST.tokens).map((piece, i) => ({
        text: textOf(piece),
        shade: shades ? +shades[i] : 0.5 * (i % 2),
      }));
      add({ kind: "tokens", title: textOf(title), tokens, ruled: !shades });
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

function listOf<T>(picture: string, list: ArrayLike<T>, most: number): T[] {
  if (typeof list?.length !== "number") throw new Error(`${picture} needs a list. For a tensor, await its read().`);
  return Array.from({ length: Math.min(list.length, most) }, (_, i) => list[i]);
}

function entriesOf<T>(picture: string, named: Record<string, T>, most: number): [string, T][] {
  if (named?.constructor !== Object) throw new Error(`${picture} takes a title, and then values by name: { a, b }.`);
  return Object.entries(named)
    .slice(0, most)
    .map(([name, value]) => [textOf(name), value]);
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
