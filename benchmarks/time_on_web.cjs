// Times models in onnxruntime-web's WebAssembly, for cost_model.py. It reads a JSON list of races, each with its files
// and the shape of their input `x`, and prints the nanoseconds of each file's shortest call.
const fs = require("node:fs");
const ort = require("onnxruntime-web");

const ROUNDS = 8;
ort.env.wasm.numThreads = 1;

// The wall clock runs on while other processes do, and the process's clock while its other threads do.
async function timeOf(session, feed) {
    const used = process.cpuUsage();
    const start = performance.now();
    await session.run(feed);
    const elapsed = performance.now() - start;
    const { user, system } = process.cpuUsage(used);
    return Math.min(1e6 * elapsed, 1e3 * (user + system));
}

async function race({ files, shape }) {
    const values = Float32Array.from({ length: shape.reduce((a, b) => a * b) }, (_, index) => Math.sin(index));
    const feed = { x: new ort.Tensor(values, shape) };
    const sessions = [];
    for (const file of files) {
        sessions.push(await ort.InferenceSession.create(fs.readFileSync(file), { logSeverityLevel: 3 }));
    }
    const times = files.map(() => Infinity);
    for (let round = 0; round < ROUNDS; round++) {
        for (const [index, session] of sessions.entries()) {
            times[index] = Math.min(times[index], await timeOf(session, feed));
        }
    }
    await Promise.all(sessions.map((session) => session.release()));
    return times;
}

async function main() {
    const times = [];
    for (const each of JSON.parse(fs.readFileSync(0))) {
        times.push(await race(each));
    }
    console.log(JSON.stringify(times));
}

main();
