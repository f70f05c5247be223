import { plot } from "lesson";
import { openDevice, parameter } from "shadergrad";
import { record } from "shadergrad/internal";

function cube(x, name) {
  console.log("forward through the", name);
  const plain = x.detach();
  return record([x], plain.mul(plain).mul(plain), (dy) => {
    console.log("backward through the", name);
    return [dy.mul(x.mul(x).mul(3))]; // a gradient for each input
  });
}

const xs = Array.from({ length: 81 }, (_, i) => i / 20 - 2);
const x = parameter(await openDevice(), xs);
const y = cube(cube(x, "inner cube").sin(), "outer cube");
const slope = y.sum().backward().of(x);

plot("sin³(x³) and its slope", { y: await y.read(), slope: await slope.read() }, xs);
