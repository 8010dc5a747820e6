// What runs in the browser: sessions of either framework, by key. session.py calls `call`.
"use strict";

// Printing through the browser's console would cost more than the work being profiled.
let printed = [];
const complaints = []; // Each reply takes those that have come since the last.
console.log = console.info = console.debug = (...parts) => printed.push(parts.join(" "));
console.warn = console.error = (...parts) =>
  complaints.push(parts.join(" ").replace(/\x1b\[[\d;]*m/g, ""));

const CLOCK_STEP_US = 5;
const GPU_TIMER_MS = 300; // GPU timers are read back, and printed, after the run has returned.
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: globalThis.Float16Array ?? Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array, bool: Uint8Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const sessions = new Map();
const started = new Map();

function once(key, start) {
  if (!started.has(key)) started.set(key, start());
  return started.get(key);
}

function load(src) {
  return new Promise((onload, fail) => {
    const onerror = () => fail(new Error(`${src.split("/").pop()} does not load`));
    document.head.append(Object.assign(document.createElement("script"), { src, onload, onerror }));
  });
}

async function download(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`${url.split("/").pop()} cannot be read`);
  return response.arrayBuffer();
}

const pause = (ms) => new Promise((resume) => setTimeout(resume, ms));

// The GPU behind webgl or webgpu. Throws if the browser lacks that backend.
async function device({ backend }) {
  if (backend === "webgl") {
    const canvas = document.createElement("canvas");
    const gl = canvas.getContext("webgl2") ?? canvas.getContext("webgl");
    if (!gl) throw new Error("this browser has no WebGL");
    const debug = gl.getExtension("WEBGL_debug_renderer_info");
    return { name: gl.getParameter(debug ? debug.UNMASKED_RENDERER_WEBGL : gl.RENDERER) };
  }
  const adapter = await navigator.gpu?.requestAdapter();
  if (!adapter) throw new Error("this browser has no WebGPU adapter");
  const info = adapter.info ?? (await adapter.requestAdapterInfo());
  const name = info.description || `${info.vendor} ${info.architecture}`;
  return { name, fallback: info.isFallbackAdapter ?? adapter.isFallbackAdapter };
}

async function startOrt({ script, backend, wasm, webgl, logLevel, profiled }) {
  await load(script);
  ort.env.wasm.wasmPaths = new URL(".", script).href;
  Object.assign(ort.env.wasm, wasm);
  Object.assign(ort.env.webgl, webgl);
  // The GPU backends' profilers are switched on for a whole page.
  ort.env.logLevel = profiled && backend === "webgl" ? "verbose" : logLevel;
  if (profiled && backend === "webgpu") {
    Object.assign(ort.env.webgpu, { profilingMode: "default", profiling: { mode: "default" } });
  }
}

// In 1.31 WebGL's profiler turns each synchronous result into a promise, which breaks the run,
// and it throws where there are no GPU timers. Nor does it say which node a program ran for.
function mendWebglProfiler(session) {
  const profiler = session.handler?.session?.profiler;
  if (!profiler) return;
  const event = profiler.event.bind(profiler);
  let node = "";
  profiler.event = (category, name, work, context) => {
    if (category === "node") node = name;
    const timer = context?.disjointTimerQueryWebgl2Extension ? context : undefined;
    let result;
    const label = category === "op" ? `${name} for ${node}` : name;
    const wrapped = event(category, label, () => (result = work()), timer);
    return result instanceof Promise ? wrapped : result;
  };
}

function encode({ type, dims, data }) {
  if (type === "string") return { type, dims, strings: data };
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  let text = "";
  for (let at = 0; at < bytes.length; at += 8192) {
    text += String.fromCharCode(...bytes.subarray(at, at + 8192));
  }
  return { type, dims, base64: btoa(text) };
}

function sessionOptions({ backend, model, level, disabled, profiled, deployed }) {
  const options = { executionProviders: [backend], enableProfiling: profiled };
  const external = Object.entries(model.externalData).map(([path, data]) => ({ path, data }));
  if (external.length) options.externalData = external;
  if (level) options.graphOptimizationLevel = level === "disable" ? "disabled" : level;
  const without = [...deployed.without, ...disabled];
  options.extra = { ...deployed.config };
  if (without.length) options.extra["optimization.disable_specified_optimizers"] = without.join(";");
  options.freeDimensionOverrides = deployed.fixed_dims;
  return options;
}

async function openOrt(spec) {
  const { backend, wasm, model: { url, inputs }, profiled } = spec;
  await once("ort", () => startOrt(spec));
  const file = await once(url, () => download(url));
  const bytes = new Uint8Array(wasm.proxy ? file.slice() : file); // The proxy takes it.
  const session = await ort.InferenceSession.create(bytes, sessionOptions(spec));
  const values = await Promise.all(
    inputs.map(async ({ type, url, strings }) => strings ?? new ARRAYS[type](await download(url))),
  );
  const tensors = () => Object.fromEntries(
    inputs.map(({ name, type, dims }, i) => [name, new ort.Tensor(type, values[i].slice(), dims)]),
  );
  return {
    build: {
      version: ort.env.versions?.web ?? ort.env.versions?.common ?? null,
      threads: backend === "wasm" ? ort.env.wasm.numThreads : null,
    },
    // New tensors each time: the proxy takes their buffers, and WebGL would skip their upload.
    prepare: tensors,
    run: (feed) => session.run(feed),
    async watch() {
      if (backend === "webgpu") await pause(GPU_TIMER_MS);
      if (backend !== "webgl") return;
      mendWebglProfiler(session);
      session.startProfiling();
    },
    async close() {
      if (profiled && backend !== "wasm") await pause(GPU_TIMER_MS);
      if (profiled) session.endProfiling();
      await session.release?.();
    },
  };
}

async function startTfjs({ scripts, backend, flags, threads }) {
  for (const script of scripts) await load(script);
  if (backend === "wasm") {
    tf.wasm.setWasmPaths(new URL(".", scripts.at(-1)).href);
    if (threads) tf.wasm.setThreadsCount(threads);
  }
  for (const [flag, value] of Object.entries(flags)) tf.env().set(flag, value);
  if (!(await tf.setBackend(backend))) {
    throw new Error(`its backend does not start: ${complaints.at(-1)?.split("\n")[0]}`);
  }
}

function tfjsInput({ name, shape, dtype }, hints) {
  const sizes = hints[name] ?? shape?.map((size, axis) => (size > 0 ? size : axis ? NaN : 1));
  if (!sizes || sizes.some(Number.isNaN)) {
    throw new Error(`the shape of input '${name}' is not fixed. Give it in tfjs.shape`);
  }
  const length = sizes.reduce((a, b) => a * b, 1);
  const data = dtype === "float32"
    ? Float32Array.from({ length }, (_, i) => Math.sin(i))
    : new Int32Array(length).fill(1);
  return { name, sizes, dtype, data };
}

async function openTfjs(spec) {
  const { backend, url, layers, shapes } = spec;
  await once("tfjs", () => startTfjs(spec));
  const model = await (layers ? tf.loadLayersModel(url) : tf.loadGraphModel(url));
  const inputs = model.inputs.map((input) => tfjsInput(input, shapes));
  const unknown = Object.keys(shapes).find((name) => !inputs.some((input) => input.name === name));
  if (unknown) {
    throw new Error(`tfjs.shape: no input is '${unknown}'. It has ${inputs.map((i) => i.name)}`);
  }
  const prepare = () => inputs.map(({ data, sizes, dtype }) => tf.tensor(data, sizes, dtype));
  let execute = (feed) => model.predict(feed);
  try {
    tf.tidy(() => void execute(prepare()));
  } catch (error) {
    if (layers) throw error;
    execute = (feed) => model.executeAsync(feed); // A graph with control flow.
  }
  return {
    build: {
      version: tf.version_core,
      threads: backend === "wasm" ? tf.wasm.getThreadsCount() : null,
      shapes: inputs.map(({ sizes }) => sizes),
    },
    prepare: () => null,
    // As in ORT's run, the time includes copying the inputs in and the outputs back.
    async run() {
      const feed = prepare();
      const result = await execute(feed);
      const outputs = result instanceof tf.Tensor ? [result] : Object.values(result);
      for (const output of outputs) output.dataSync();
      tf.dispose([feed, outputs]);
    },
    close: () => model.dispose(),
  };
}

const functions = {
  device,
  async open({ key, spec }) {
    sessions.set(key, await (spec.framework === "ort-web" ? openOrt : openTfjs)(spec));
    return sessions.get(key).build;
  },
  async outputs({ key }) {
    const session = sessions.get(key);
    const outputs = await session.run(session.prepare());
    return Object.entries(outputs ?? {}).map(([name, tensor]) => ({ name, ...encode(tensor) }));
  },
  async time({ key, runs }) {
    const session = sessions.get(key);
    const samples = [];
    while (samples.length < runs) {
      const feed = session.prepare();
      const start = performance.now();
      await session.run(feed);
      samples.push(Math.max(Math.round((performance.now() - start) * 1000), CLOCK_STEP_US / 2));
    }
    return samples;
  },
  // Ends the warm-up of a profiled session: the log lines that follow are of warm runs.
  async watch({ key }) {
    await sessions.get(key).watch();
    printed = [];
  },
  // Returns what was printed since the last close, which for a profiled session is its profile.
  async close({ key }) {
    await sessions.get(key).close();
    sessions.delete(key);
    const lines = printed;
    printed = [];
    return lines.join("\n");
  },
  pause: ({ ms }) => pause(ms),
};

async function call(name, given) {
  const earlier = complaints.length;
  try {
    const value = await functions[name](given);
    return { value, complaints: complaints.splice(0) };
  } catch (error) {
    // Some builds throw only the address of a C++ exception, and log its text.
    const logged = complaints.slice(earlier).at(-1) ?? `the runtime threw ${error}`;
    const text = typeof error === "number" ? logged : String(error?.message ?? error);
    const kind = error instanceof WebAssembly.RuntimeError ? "crash" : "error";
    return { error: text, kind, complaints: complaints.splice(0) };
  }
}
