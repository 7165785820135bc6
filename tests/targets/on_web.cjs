// Runs a model in onnxruntime-web's WebAssembly. Reads a feed as JSON, and prints the first output's values.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

ort.env.wasm.numThreads = 1;

function tensor({ type, shape, values }) {
    return new ort.Tensor(type, type === "int64" ? values.map(BigInt) : values, shape);
}

async function main() {
    const given = Object.entries(JSON.parse(fs.readFileSync(0)));
    const session = await ort.InferenceSession.create(fs.readFileSync(process.argv[2]));
    const results = await session.run(Object.fromEntries(given.map(([name, x]) => [name, tensor(x)])));
    console.log(JSON.stringify(Array.from(results[session.outputNames[0]].data)));
}

main();
