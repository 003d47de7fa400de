// The program in a page, a frame or a worker.
import { run } from "./program.js";

console.log(await run(navigator.gpu, await (await fetch("kernels.wgsl")).text()));
