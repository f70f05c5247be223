// `npm run check:imports`: imports point down, and never in a circle. Type-only imports count too.

/** Each folder of src/, with the others that it may import. */
const LAYERS = {
  gpu: [],
  kernels: ["gpu"],
  autograd: ["kernels", "gpu"],
  nn: ["autograd", "kernels", "gpu"],
  optim: ["autograd", "kernels", "gpu"],
  models: ["nn", "optim", "autograd", "kernels", "gpu", "formats"],
  formats: [],
  data: ["formats"],
  trainers: ["models", "nn", "optim", "autograd", "kernels", "gpu", "data", "formats"],
};

/** Files that every layer may import. They import only each other, so they bring no layer with them. */
const LEAVES = "^src/((errors|limits)\\.ts$|data/random\\.ts$|formats/(floats|quantize)\\.ts$|generated/)";

const ENTRY_POINTS = "^src/(index|internal|browser/(index|internal))\\.ts$";

/** This lesson shows the autograd's files. With "?raw" it imports their text, not their code. */
const SOURCE_LESSON = "^playground/src/lessons/content/\\d+-autograd/Lesson\\.svelte$";

const forbid = (name, from, to) => ({ name, severity: "error", from, to });

export default {
  forbidden: [
    forbid("no-cycle", {}, { circular: true }),
    forbid("no-unresolved-import", {}, { couldNotResolve: true }),
    ...Object.entries(LAYERS).map(([layer, below]) =>
      forbid(
        `${layer}-imports-only-lower-layers`,
        { path: `^src/${layer}/` },
        { path: "^src/", pathNot: [`^src/(${[layer, ...below].join("|")})/`, LEAVES] },
      ),
    ),
    forbid("leaves-import-no-layer", { path: LEAVES }, { path: "^src/", pathNot: LEAVES }),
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
