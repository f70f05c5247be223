// Connects every rank on a machine to every other, by Unix sockets in a private folder, or on Windows by named pipes.
// Each direction has its own connection, because Node reads into a reused buffer only on the side that connects.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { rmdir } from "node:fs/promises";
import { connect, createServer, type Socket } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

/** A socket's whole path may have only about 100 bytes. */
const LONGEST_TMPDIR = 64;
const READ_BYTES = 2 ** 18;
const RETRY_MS = 20;

class RankLost extends Error {
  constructor(rank: number, cause: unknown) {
    super(`Rank ${rank} has left the job.`, { cause });
  }
}

/** A prefix that a rank's number makes into its address. */
export function makePlace(): { place: string; remove(): void } {
  if (process.platform === "win32") return { place: `\\\\.\\pipe\\shadergrad-${randomUUID()}-`, remove() {} };
  const folder = mkdtempSync(join(Buffer.byteLength(tmpdir()) > LONGEST_TMPDIR ? "/tmp" : tmpdir(), "shadergrad-"));
  return { place: join(folder, "rank-"), remove: () => rmSync(folder, { recursive: true, force: true }) };
}

/** The bytes that one other rank sends. What comes early stays in the socket, and so holds the sender back. */
class Inbox {
  #socket: Socket | undefined;
  #unread: Uint8Array = new Uint8Array(0);
  #wanted: { rest: Uint8Array; resolve(): void; reject(error: Error): void } | undefined;
  #lost: RankLost | undefined;

  constructor(private readonly peer: number) {}

  /** Tries until the peer listens, and then tells it who has called. */
  async open(place: string, rank: number): Promise<void> {
    const buffer = new Uint8Array(READ_BYTES);
    const callback = (length: number): boolean => {
      this.#unread = buffer.subarray(0, length);
      return this.#deliver();
    };
    while (!this.#socket) {
      const socket = connect({ path: place + this.peer, onread: { buffer, callback } });
      try {
        await once(socket, "connect");
        this.#socket = socket;
      } catch (error) {
        if (!["ENOENT", "ECONNREFUSED", "EAGAIN"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
        await sleep(RETRY_MS);
      }
    }
    const lose = (cause: unknown): void => {
      this.#lost ??= new RankLost(this.peer, cause);
      this.#wanted?.reject(this.#lost);
    };
    this.#socket.on("error", lose).on("close", () => lose("Its socket closed."));
    this.#socket.unref().write(new Uint8Array(Uint32Array.of(rank).buffer));
  }

  read(into: Uint8Array): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#wanted = { rest: into, resolve, reject };
      if (this.#deliver()) this.#socket?.resume();
      if (this.#lost) this.#wanted?.reject(this.#lost);
    });
  }

  close(): void {
    this.#socket?.destroy();
  }

  /** Whether the buffer is free for more. */
  #deliver(): boolean {
    const wanted = this.#wanted;
    if (wanted) {
      const piece = this.#unread.subarray(0, wanted.rest.length);
      wanted.rest.set(piece);
      wanted.rest = wanted.rest.subarray(piece.length);
      this.#unread = this.#unread.subarray(piece.length);
      if (wanted.rest.length === 0) {
        this.#wanted = undefined;
        wanted.resolve();
      }
    }
    return this.#unread.length === 0;
  }
}

export interface Link {
  readonly peer: number;
  /** Resolves once the bytes may be changed again. */
  send(bytes: Uint8Array): Promise<void>;
  receive(into: Uint8Array): Promise<void>;
  close(): void;
}

/** A link to each other rank, in their order. Links do not keep the process alive. */
export async function openMesh(place: string, rank: number, size: number): Promise<Link[]> {
  const peers = [...Array(size).keys()].filter((peer) => peer !== rank);
  const outboxes = new Map<number, Socket>();
  const server = createServer((socket) => {
    socket.on("error", () => {}); // The write that fails reports it.
    socket.once("data", (caller: Buffer) => {
      outboxes.set(new Uint32Array(Uint8Array.from(caller).buffer)[0], socket.unref());
      server.emit("caller");
    });
  });
  await once(server.listen(place + rank), "listening");
  const inboxes = peers.map((peer) => new Inbox(peer));
  await Promise.all(inboxes.map((inbox) => inbox.open(place, rank)));
  while (outboxes.size < peers.length) await once(server, "caller");
  // This removes the socket's name, and the last rank to get here finds the folder empty.
  server.close();
  await rmdir(dirname(place)).catch(() => {});

  return peers.map((peer, index) => {
    const [inbox, outbox] = [inboxes[index], outboxes.get(peer) as Socket];
    return {
      peer,
      async send(bytes) {
        if (bytes.length === 0) return;
        const error = await new Promise((resolve) => outbox.write(bytes, resolve));
        if (error) throw new RankLost(peer, error);
      },
      receive: (into) => inbox.read(into),
      close() {
        inbox.close();
        outbox.destroy();
      },
    };
  });
}
