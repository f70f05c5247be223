// Embedding lookup. A table that is too large for one binding is split into shards, and each launch sees one shard.
//
// Backward adds each token's gradient to its id's row. Ids repeat and WGSL has no f32 atomics, so the tokens with the
// same id are first put in a linked list. The list's first token then sums it, in a fixed order.

import type { Kernel, Shader } from "../gpu/kernel.ts";
import { eachItem, floatsPerLoad, wgsl } from "./wgsl/template.ts";

export interface LookupShape {
  readonly tokens: number;
  readonly width: number;
  /** The shard holds `rows` ids from `firstId` on, out of `vocabSize`. */
  readonly firstId: number;
  readonly rows: number;
  readonly vocabSize: number;
}

/** Runs `body` for each `token` and `column`. `row` is the token's row, or at least `p.rows` in another shard. */
function eachElement(shape: LookupShape, bindings: Pick<Shader, "reads" | "writes" | "sizes">, body: string): Shader {
  const { tokens, width, firstId, rows } = shape;
  const { count, alias } = floatsPerLoad(width);
  const code = wgsl`
    ${alias}

    fn item(i: u32) {
      let token = i / p.columns;
      let column = i % p.columns;
      let row = ids[token] - p.firstId;
      ${body}
    }`;
  return eachItem((tokens * width) / count, {
    ...bindings,
    sizes: { ...bindings.sizes, columns: width / count, firstId, rows },
    code,
  });
}

/** Tokens of other shards get zeros, so the shards' results add up to the whole. */
export function embeddingForward(shape: LookupShape): Kernel {
  const body = "store(i, select(Floats(), read_table(min(row, p.rows - 1) * p.columns + column), row < p.rows));";
  const shader = eachElement(
    shape,
    { reads: { ids: "u32", table: floatsPerLoad(shape.width).type }, writes: { result: "Floats" } },
    body,
  );
  return {
    name: "embedding",
    stores: "dense",
    indices: { input: 0, below: shape.vocabSize },
    typed: { reads: [1] },
    shader: () => shader,
  };
}

/** For each token: whether it is the first of its id, and the next token of that id, or 0 if there is none. */
export function linkKernel(tokens: number): Kernel {
  const code = wgsl`
    fn item(token: u32) {
      let id = ids[token];
      var before = token;
      while (before > 0 && ids[before - 1] != id) {
        before--;
      }
      var next = token + 1;
      while (next < p.itemCount && ids[next] != id) {
        next++;
      }
      links[token] = vec2u(u32(before == 0), next % p.itemCount);
    }`;
  const shader = { reads: { ids: "u32" }, writes: { links: "vec2u" }, work: () => tokens * tokens, code };
  return { name: "embedding links", shader: () => eachItem(tokens, shader) };
}

/** As with PyTorch's `padding_idx`, the row of `paddingId` gets no gradient. */
export function embeddingBackward(shape: LookupShape, paddingId = shape.vocabSize): Kernel {
  const body = wgsl`
    if (row >= p.rows || ids[token] == p.paddingId || links[token].x == 0) {
      return;
    }
    var sum = dy[i];
    for (var next = links[token].y; next != 0; next = links[next].y) {
      sum += dy[next * p.columns + column];
    }
    store(row * p.columns + column, sum);`;
  const bindings = { reads: { ids: "u32", links: "vec2u", dy: "Floats" }, writes: { dTable: "Floats" } };
  return {
    name: "embedding backward",
    stores: "sparse",
    shader: () => eachElement(shape, { ...bindings, sizes: { paddingId } }, body),
  };
}

/** The opposite of a lookup, for the KV cache: table[ids[token]] = x[token]. The ids must differ. */
export function writeRowsKernel(shape: LookupShape): Kernel {
  const bindings = { reads: { ids: "u32", x: "Floats" }, writes: { table: "Floats" } };
  return {
    name: "write rows",
    indices: { input: 0, below: shape.vocabSize },
    shader: () => eachElement(shape, bindings, "table[row * p.columns + column] = x[i];"),
  };
}
