// The program under Deno. Its argument is its exit status.
import { run } from "./program.js";

console.log(await run(navigator.gpu, await Deno.readTextFile(new URL("kernels.wgsl", import.meta.url))));
Deno.exit(Number(Deno.args[0] ?? 0));
