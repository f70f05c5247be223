// Loaded ahead of the runner. The process that gets SIGURG loses its GPU.

if (process.argv[1].includes("supervised-rank")) {
  const { prototype } = (await import("webgpu")).globals.GPUAdapter;
  const { requestDevice } = prototype;
  prototype.requestDevice = async function (descriptor) {
    const device = await requestDevice.call(this, descriptor);
    process.on("SIGURG", () => {
      console.error("The driver has a last word.");
      device.destroy();
    });
    return device;
  };
}
