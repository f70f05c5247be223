// MPI's C functions, through koffi. The families differ in their constants: Open MPI's are addresses of its globals, and
// MPICH's are fixed integers.

import type { KoffiFunc, LibraryHandle } from "koffi";
import { InputError } from "../../src/errors.ts";
import { HOW_TO_INSTALL_MPI } from "./mpi-install.ts";

/** `H` is a handle: a communicator, a type or an operation. */
const COLLECTIVES = {
  Barrier: "H",
  Allreduce: "void*, void*, int, H, H, H",
  Reduce_scatter: "void*, void*, void*, H, H, H",
  Allgather: "void*, int, H, void*, int, H, H",
  Alltoall: "void*, int, H, void*, int, H, H",
  Bcast: "void*, int, H, int, H",
};
const OTHERS = {
  Init_thread: "void*, void*, int, void*",
  Comm_rank: "H, void*",
  Comm_size: "H, void*",
  Comm_dup: "H, void*",
  Comm_set_errhandler: "H, H",
  Test: "void*, void*, void*",
  Error_string: "int, void*, void*",
  Finalize: "",
};

export type CollectiveName = keyof typeof COLLECTIVES;
type MpiFunction = KoffiFunc<(...args: unknown[]) => number>;

export interface MpiLibrary {
  readonly version: string;
  readonly call: Record<CollectiveName | keyof typeof OTHERS, MpiFunction>;
  /** The forms that return at once, such as MPI_Ibarrier. They take a request as their last argument. */
  readonly begin: Record<CollectiveName, MpiFunction>;
  readonly constants: Record<"WORLD" | "FLOAT" | "BYTE" | "SUM" | "ERRORS_RETURN" | "IN_PLACE" | "NO_STATUS", unknown>;
  /** The handle that a function has stored in `slot`. */
  handleIn(slot: BigUint64Array): unknown;
}

const MPICH_CONSTANTS = {
  WORLD: 0x44000000,
  FLOAT: 0x4c00040a,
  BYTE: 0x4c00010d,
  SUM: 0x58000003,
  ERRORS_RETURN: 0x54000001,
  IN_PLACE: 2n ** 64n - 1n,
  NO_STATUS: 1n,
};

/** A library that koffi has loaded is unloaded when its handle is collected. */
let loaded: LibraryHandle | undefined;

/** Loads the first of the candidates that is there. */
export async function loadMpi(candidates: string[]): Promise<MpiLibrary> {
  const { default: koffi } = await import("koffi");
  // As it loads, UCX tests its memory hooks by moving the end of the heap up and down. If one of Node's threads allocates
  // meanwhile, that memory is cut off, and the rank crashes.
  process.env.UCX_MEM_EVENTS ??= "no";
  for (const path of candidates) {
    try {
      loaded ??= koffi.load(path, { global: true }); // Open MPI's plug-ins look for its symbols.
    } catch {
      // Not there: try the next.
    }
  }
  const library = loaded;
  if (!library) {
    const advice = `${HOW_TO_INSTALL_MPI} If it is installed, add its library's folder to LD_LIBRARY_PATH.`;
    throw new InputError(`No MPI library loads (tried ${candidates.join(", ")}).\n${advice}`);
  }

  const text = Buffer.alloc(8192);
  library.func("int MPI_Get_library_version(void*, void*)")(text, new Int32Array(1));
  const version = text
    .toString()
    .split(/[,\n\0]/)[0]
    .replace(/\s+/g, " ");
  const openMpi = version.includes("Open MPI");
  const declare = (name: string, parameters: string): MpiFunction =>
    library.func(`int MPI_${name}(${parameters.replaceAll("H", openMpi ? "void*" : "int")})`);
  const each = <K extends string>(table: Record<K, string>, make: typeof declare): Record<K, MpiFunction> =>
    Object.fromEntries(Object.entries<string>(table).map(([name, list]) => [name, make(name, list)])) as Record<
      K,
      MpiFunction
    >;
  const global = (name: string): unknown => library.symbol(`ompi_mpi_${name}`);

  return {
    version,
    call: each({ ...COLLECTIVES, ...OTHERS }, declare),
    begin: each(COLLECTIVES, (name, list) => declare(`I${name.toLowerCase()}`, `${list}, void*`)),
    constants: openMpi
      ? {
          WORLD: global("comm_world"),
          FLOAT: global("float"),
          BYTE: global("byte"),
          SUM: global("op_sum"),
          ERRORS_RETURN: global("errors_return"),
          IN_PLACE: 1n,
          NO_STATUS: null,
        }
      : MPICH_CONSTANTS,
    handleIn: (slot) => (openMpi ? slot[0] : new Int32Array(slot.buffer)[0]),
  };
}
