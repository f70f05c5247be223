// The worker's files. They lie in IndexedDB, except those that the user picked and those that the browser would not
// keep, which are in memory.
//
// When a write to a run's folder is refused, the whole folder moves to memory, and the stored one stays exactly as it
// was, as if the tab had closed then. So pruning cannot take the last checkpoint that a reload would find. Each later
// commit tries to store the folder again, in one step, and so does `keep`.

import { InputError } from "../errors.ts";
import { isWithin, keyOf, MemoryStore, overlap } from "../io/memory-store.ts";
import { type ByteSource, type Content, readChunks, type Store } from "../io/store.ts";
import { NotKept } from "./database.ts";
import { DurableStore, type Snapshot } from "./durable-store.ts";

export const PICKED = "picked";

/** Why a folder is only in memory. "changed": another tab has since changed or removed its stored version. */
export type Refusal = "full" | "blocked" | "changed";

export class BrowserStore implements Store {
  readonly #memory = new MemoryStore();
  /** The files and folders that are only in memory, each with a snapshot of the older version that IndexedDB has. */
  readonly #unkept = new Map<string, Snapshot | undefined>([[keyOf(PICKED), undefined]]);
  /** The folders of this worker's runs, each with the end of its queue of changes. */
  readonly #runs = new Map<string, Promise<unknown>>();
  /** How many claims each of those has. */
  readonly #claims = new Map<string, number>();
  readonly #outdated = new WeakSet<Snapshot>();

  constructor(private readonly durable = new DurableStore()) {}

  /** False if any part of it would be gone after a reload. */
  async isKept(folder: string): Promise<boolean> {
    return ![...this.#unkept.keys()].some((root) => overlap(root, keyOf(folder)));
  }

  /** What keeps the folder out of IndexedDB, if it is not there. */
  async refusalOf(folder: string): Promise<Refusal> {
    if (await this.durable.isBlocked()) return "blocked";
    const snapshot = this.#unkept.get(keyOf(folder));
    return snapshot && this.#outdated.has(snapshot) ? "changed" : "full";
  }

  /** Marks a folder whose files belong together, until the returned function is called. That tries to store it again. */
  claim(folder: string): () => Promise<void> {
    const run = keyOf(folder);
    const count = (more: number): void => {
      const claims = (this.#claims.get(run) ?? 0) + more;
      this.#claims.set(run, claims);
      if (claims === 0) this.#runs.delete(run);
      else if (!this.#runs.has(run)) this.#runs.set(run, Promise.resolve());
    };
    count(1);
    return () => this.#inTurn(run, () => this.#tryToKeep(run)).finally(() => count(-1));
  }

  /** Tries again to store a run that is in memory, whether or not it is training. */
  keep(folder: string): Promise<void> {
    return this.claim(folder)();
  }

  /** Makes a file that lives elsewhere readable at `path`, without a copy, for as long as the page lasts. */
  mount(path: string, source: ByteSource): void {
    if (!this.#inMemory(path)) this.#unkept.set(keyOf(path), undefined);
    this.#memory.mount(path, source);
  }

  async kind(path: string): Promise<"file" | "folder" | undefined> {
    return (await this.#memory.kind(path)) ?? (this.#inMemory(path) ? undefined : this.durable.kind(path));
  }

  async list(folder: string): Promise<string[]> {
    const stored = this.#inMemory(folder) ? [] : await this.durable.list(folder);
    return [...new Set([...stored, ...(await this.#memory.list(folder))])].sort();
  }

  open(path: string): Promise<ByteSource> {
    return (this.#inMemory(path) ? this.#memory : this.durable).open(path);
  }

  write(path: string, content: Content): Promise<void> {
    return this.#inTurn(path, async () => {
      if (this.#inMemory(path)) return this.#memory.write(path, content);
      await this.durable.write(path, content, async (whole) => {
        await this.#moveToMemory(path);
        await this.#memory.write(path, whole);
      });
    });
  }

  append(path: string, text: string): Promise<void> {
    return this.#inTurn(path, async () => {
      if (!this.#inMemory(path) && (await succeeds(this.durable.append(path, text)))) return;
      await this.#moveToMemory(path);
      await this.#memory.append(path, text);
    });
  }

  rename(from: string, to: string): Promise<void> {
    return this.#inTurn(to, async () => {
      const stored = (await this.isKept(from)) && (await this.isKept(to));
      if (stored && (await succeeds(this.durable.rename(from, to)))) return;
      if (!(await this.kind(from))) throw new InputError(`${from}: no such file or folder.`);
      if (await this.kind(to)) throw new InputError(`Cannot move ${from} to ${to}: it already exists.`);
      await this.#moveToMemory(to);
      if (this.#inMemory(from) === this.#inMemory(to)) await this.#memory.rename(from, to);
      else {
        for (const [key, source] of await filesAt(this, keyOf(from))) {
          await this.#memory.write(to + key.slice(keyOf(from).length), readChunks(source));
        }
        await this.#remove(from);
      }
      await this.#tryToKeep(this.#runOf(to) ?? keyOf(to));
    });
  }

  remove(path: string): Promise<void> {
    return this.#inTurn(path, () => this.#remove(path));
  }

  async #remove(path: string): Promise<void> {
    const key = keyOf(path);
    const inner = [...this.#unkept.keys()].filter((root) => isWithin(root, key) && root !== keyOf(PICKED));
    const isPart = this.#inMemory(path) && !inner.includes(key);
    if (!isPart) await this.durable.remove(path);
    for (const root of inner) this.#unkept.delete(root);
    await this.#memory.remove(path);
  }

  /** The root in `#unkept` that holds the path. */
  #inMemory(path: string): string | undefined {
    return [...this.#unkept.keys()].find((root) => isWithin(keyOf(path), root));
  }

  #runOf(path: string): string | undefined {
    return [...this.#runs.keys()].find((run) => isWithin(keyOf(path), run));
  }

  /** A run's changes go one at a time, so that none is under way while its folder moves. */
  #inTurn(path: string, change: () => Promise<void>): Promise<void> {
    const run = this.#runOf(path);
    if (run === undefined) return change();
    const done = Promise.resolve(this.#runs.get(run)).then(change, change);
    this.#runs.set(run, done);
    return done;
  }

  /** Nothing is copied: the stored files are read from where they are. */
  async #moveToMemory(path: string): Promise<void> {
    if (this.#inMemory(path)) return;
    const root = this.#runOf(path) ?? keyOf(path);
    const snapshot = await this.durable.snapshot(root);
    for (const [key, source] of snapshot.files) if (!this.#inMemory(key)) this.#memory.mount(key, source);
    for (const other of this.#unkept.keys()) if (isWithin(other, root)) this.#unkept.delete(other);
    this.#unkept.set(root, snapshot);
  }

  async #tryToKeep(root: string): Promise<void> {
    const snapshot = this.#unkept.get(root);
    if (!snapshot) return;
    try {
      if (!(await succeeds(snapshot.replace(await filesAt(this.#memory, root))))) return;
    } catch (error) {
      // Another tab has trained, pruned or removed it.
      if (error instanceof InputError) return void this.#outdated.add(snapshot);
      throw error;
    }
    this.#unkept.delete(root);
    await this.#memory.remove(root);
  }
}

/** False if the browser did not keep it. */
async function succeeds(change: Promise<void>): Promise<boolean> {
  try {
    await change;
    return true;
  } catch (error) {
    if (error instanceof NotKept) return false;
    throw error;
  }
}

/** The file at `path`, or those in that folder at any depth. */
async function filesAt(store: Store, path: string): Promise<Map<string, ByteSource>> {
  if ((await store.kind(path)) === "file") return new Map([[path, await store.open(path)]]);
  const inner = await Promise.all((await store.list(path)).map((name) => filesAt(store, `${path}/${name}`)));
  return new Map(inner.flatMap((files) => [...files]));
}
