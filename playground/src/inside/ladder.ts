// Lays out one part of a step as a ladder. Forward runs down the left side. Beside each of its nodes stand those that
// work out its derivative, so backward runs up the right side.

import type { StepNode } from "../../../src/profiling/index.ts";

export interface Box {
  /** In the graph's nodes. */
  readonly index: number;
  readonly side: 0 | 1;
  /** In boxes from the top. */
  readonly slot: number;
  /** How many nodes it stands for: none, if it only shows where a value comes from in another part. */
  readonly count: number;
}

export interface Ladder {
  /** In the order in which they run. */
  readonly boxes: readonly Box[];
  /** A forward node and its derivative. `joined` is false if either is missing. */
  readonly rungs: readonly { slot: number; slots: number; joined: boolean }[];
  /** Values that pass along one side. Those of one `track` do not overlap, and track 0 is for neighbours. */
  readonly edges: readonly { from: Box; to: Box; track: number }[];
  readonly slots: number;
}

export function ladderOf(nodes: readonly StepNode[], part: string): Ladder {
  const shownAs = foldRepeats(nodes, part);
  const shown = [...new Set(shownAs.values())];
  const backward = shown.filter((index) => nodes[index].phase === "backward");
  // A node whose forward one is never run gets a rung of its own, below that of the next node that has one.
  const rungOf = (index: number): number => {
    const of = shownAs.get(nodes[index].of ?? -1);
    if (of !== undefined) return of;
    const next = backward.find((later) => later > index && nodes[later].of !== undefined);
    return next === undefined || part === "Loss" ? Infinity : rungOf(next) + 0.5;
  };
  const rungs = new Map<number, number[]>(
    shown.filter((index) => !backward.includes(index)).map((index) => [index, []]),
  );
  for (const index of backward) rungs.set(rungOf(index), [index, ...(rungs.get(rungOf(index)) ?? [])]);

  const boxes = new Map<number, Box>();
  const place = (index: number, side: 0 | 1, slot: number): void => {
    const count = [...shownAs.values()].filter((other) => other === index).length;
    boxes.set(index, { index, side, slot, count });
  };
  const sideOf = (index: number): 0 | 1 => (nodes[index].phase === "backward" ? 1 : 0);
  const outsiders = (side: 0 | 1): number[] => {
    const sources = shown.filter((index) => sideOf(index) === side).flatMap((index) => nodes[index].inputs);
    const outside = sources.flatMap(({ from }) => (from === undefined || shownAs.has(from) ? [] : [from]));
    return [...new Set(outside)].filter((from) => sideOf(from) === side).sort((a, b) => a - b);
  };
  let slots = 0;
  for (const index of outsiders(0)) place(index, 0, slots++);
  const placed = [...rungs]
    .sort(([a], [b]) => a - b)
    .map(([forward, derivative]) => {
      const rung = { slot: slots, slots: Math.max(1, derivative.length), joined: false };
      if (shownAs.has(forward)) place(forward, 0, slots);
      for (const [below, index] of derivative.entries()) place(index, 1, slots + below);
      slots += rung.slots;
      return { ...rung, joined: shownAs.has(forward) && derivative.length > 0 };
    });
  for (const index of outsiders(1).reverse()) place(index, 1, slots++);

  const links = shown.flatMap((index) => {
    const to = boxes.get(index) as Box;
    const sources = new Set(nodes[index].inputs.map(({ from = -1 }) => boxes.get(shownAs.get(from) ?? from)));
    return [...sources].flatMap((from) => (from && from !== to && from.side === to.side ? [{ from, to }] : []));
  });
  const inOrder = [...boxes.values()].sort((a, b) => a.index - b.index);
  return { boxes: inOrder, rungs: placed, edges: withLanes(links, inOrder), slots };
}

/** The output head's vocabulary chunks share one set of boxes. Maps each node to the one shown for it. */
function foldRepeats(nodes: readonly StepNode[], part: string): Map<number, number> {
  const firsts = new Map<string, number>();
  const shownAs = new Map<number, number>();
  for (const [index, { part: own, phase, fullName, of, inputs }] of nodes.entries()) {
    if (own !== part) continue;
    const likeness = [phase, fullName, shownAs.get(of ?? -1), inputs.flatMap(({ weights }) => weights)];
    const key = part === "Output head" && /^(head|matmul)/.test(fullName) ? `${likeness}` : `${index}`;
    if (!firsts.has(key)) firsts.set(key, index);
    shownAs.set(index, firsts.get(key) as number);
  }
  return shownAs;
}

/** The shortest edges take the nearest tracks. Edges from one box share a track, as a branching line. */
function withLanes(links: readonly { from: Box; to: Box }[], boxes: readonly Box[]): Ladder["edges"] {
  const ends = ({ from, to }: { from: Box; to: Box }): number[] => [from.slot, to.slot].sort((a, b) => a - b);
  const edges: { from: Box; to: Box; track: number }[] = [];
  for (const link of links.toSorted((a, b) => Math.abs(a.from.slot - a.to.slot) - Math.abs(b.from.slot - b.to.slot))) {
    const [top, bottom] = ends(link);
    const { side } = link.from;
    const crosses = (other: (typeof edges)[number]): boolean =>
      other.from !== link.from && other.from.side === side && ends(other)[0] <= bottom && top <= ends(other)[1];
    let track = Number(boxes.some((box) => box.side === side && box.slot > top && box.slot < bottom));
    while (track > 0 && edges.some((other) => other.track === track && crosses(other))) track++;
    edges.push({ ...link, track });
  }
  return edges;
}
