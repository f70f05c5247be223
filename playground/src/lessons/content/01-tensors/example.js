import { plot } from "lesson";
import { openDevice, parameter, tensor } from "shadergrad";

const device = await openDevice();

const a = tensor(device, [1, 2, 3, 4, 5, 6], [2, 3]);
const b = tensor(device, [10, 20, 30]);
console.log(a.add(b), await a.add(b).read()); // b is repeated for each row

const xs = Array.from({ length: 81 }, (_, i) => i / 10 - 4);
const x = parameter(device, xs);
const y = x.mul(x.sin());
const slope = y.sum().backward().of(x);

plot("y and its slope, against x", { y: await y.read(), slope: await slope.read() }, xs);
