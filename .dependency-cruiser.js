// `npm run check:imports`: imports point down, and never in a circle. Type-only imports count too.

const GPU = ["gpu", "kernels", "autograd"];
const CORE = [...GPU, "nn", "optim", "models", "trainers"];
/** Vision is a part of reading data and of loading models, so its folders lie among theirs. */
const DATA = ["io", "data", "vision/images", "vision/rows", "models/vision.ts", "trainers/tasks"];
/** The parts of runs/ that know only settings and files. */
const RUN_FILES = ["runs/config", "runs/folder"];
const MODELS = [...CORE, ...DATA, ...RUN_FILES, "hf", "vision/model", "host.ts"];

/** Each folder of src/, with the others that it may import. runs/ and those above it may import any but browser/. */
const LAYERS = {
  gpu: [],
  kernels: ["gpu"],
  autograd: ["kernels", "gpu"],
  nn: GPU,
  optim: GPU,
  models: [...GPU, "nn"],
  trainers: CORE,
  io: [],
  data: DATA,
  "vision/images": DATA,
  "vision/rows": DATA,
  "runs/config": [...CORE, "io", "hf/presets.ts"],
  "runs/folder": [...CORE, ...DATA],
  "vision/model": MODELS,
  hf: MODELS,
  tuning: [...CORE, "io", "host.ts", "profiling/dispatch-times.ts", "profiling/timer.ts"],
};

/** Files that every layer may import. They import only each other, so they bring no layer with them. */
const LEAVES = "^src/((arguments|errors|limits|random)\\.ts$|io/(floats|quantize)\\.ts$|generated/|lazy/)";

/** The GGUF writer reads a config. */
const MODEL_CONFIG = "^src/models/config\\.ts$";

/** A folder's index says what the runner and the playground may take from it. */
const ENTRY_POINTS = [
  "^src/[a-z]+\\.ts$",
  "^src/[a-z]+/index\\.ts$",
  "^src/browser/internal\\.ts$",
  "^src/inference/evaluation/index\\.ts$",
];

/** This lesson shows the autograd's files. With "?raw" it imports their text, not their code. */
const SOURCE_LESSON = "^playground/src/lessons/content/\\d+-autograd/Lesson\\.svelte$";

const forbid = (name, from, to) => ({ name, severity: "error", from, to });

export default {
  forbidden: [
    forbid("no-cycle", {}, { circular: true }),
    // Those are the types that src/lazy/decoders.d.ts declares.
    forbid("no-unresolved-import", {}, { couldNotResolve: true, pathNot: "^\\*/decoders/" }),
    ...Object.entries(LAYERS).map(([layer, below]) =>
      forbid(
        `${layer}-imports-only-lower-layers`,
        { path: `^src/${layer}/` },
        { path: "^src/", pathNot: [`^src/(${[layer, ...below].join("|")})(/|$)`, LEAVES] },
      ),
    ),
    forbid("the-library-imports-no-browser-code", { path: "^src/(?!browser/)" }, { path: "^src/browser/" }),
    forbid("leaves-import-no-layer", { path: LEAVES }, { path: "^src/", pathNot: [LEAVES, MODEL_CONFIG] }),
    forbid(
      "a-lazy-module-is-self-contained",
      { path: "^src/lazy/(?!index)" },
      { path: "^src/(?!generated/|lazy/(audio|gguf)/)", pathNot: MODEL_CONFIG },
    ),
    forbid(
      "leaves-take-only-types-of-a-model",
      { path: LEAVES },
      { path: MODEL_CONFIG, dependencyTypesNot: ["type-only"] },
    ),
    forbid("no-node-in-the-library", { path: "^src/" }, { dependencyTypes: ["core"] }),
    forbid("no-native-module-in-the-library", { path: "^src/" }, { path: "^node_modules/(webgpu|koffi)/" }),
    forbid("the-library-imports-no-host", { path: "^src/" }, { path: "^(server-runner|playground)/" }),
    forbid(
      "hosts-use-entry-points",
      { path: "^(server-runner|playground)/", pathNot: SOURCE_LESSON },
      { path: "^src/", pathNot: ENTRY_POINTS },
    ),
    forbid("the-lesson-shows-only-the-autograd", { path: SOURCE_LESSON }, { path: "^src/(?!autograd/)" }),
    forbid("the-runner-imports-no-page", { path: "^server-runner/" }, { path: "^(playground|src/browser)/" }),
    forbid("the-playground-imports-no-runner", { path: "^playground/" }, { path: "^server-runner/" }),
    forbid(
      "the-product-imports-no-tooling",
      { path: "^(src|server-runner|playground)/" },
      { path: "^(test|scripts|bench)/" },
    ),
    forbid("the-package-needs-no-dev-dependency", { path: "^(src|server-runner)/" }, { dependencyTypes: ["npm-dev"] }),
  ],
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: "node_modules" },
    // A lesson's .js files are text for its editor, and import what the lessons' worker supplies.
    exclude: { path: "^playground/(dist/|src/lessons/content/.*\\.js$)" },
    enhancedResolveOptions: { exportsFields: ["exports"], conditionNames: ["import", "node", "default", "types"] },
  },
};
