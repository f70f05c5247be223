// Loaded ahead of the runner. It prints the settings with which each instance of Dawn is made.

const { dlopen } = process;
process.dlopen = (module, path, ...rest) => {
  dlopen(module, path, ...rest);
  if (!path.endsWith("dawn.node")) return;
  const { create } = module.exports;
  module.exports = {
    globals: module.exports.globals,
    create: (settings) => console.log(...settings) ?? create(settings),
  };
};
