// The way to this session's broker: starting it, calls in both directions, and blocking calls.

import { type ChildProcess, spawn } from "node:child_process";
import { connect, type Socket } from "node:net";
import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";

export type Handlers = Record<string, (args: any) => unknown>;
export class Lost extends Error {}

/** A broker process that loads now, and learns its address later. */
export function spawnBroker(python: string): ChildProcess {
  const child = spawn(python, ["-E", "-P", "-X", "utf8", "-m", "broker"], { detached: true });
  child.on("error", () => {});
  child.unref();
  for (const stream of [child.stdin, child.stdout, child.stderr]) {
    (stream as Socket | null)?.on("error", () => {}).unref();
  }
  return child;
}

/** Tell that process its address. Resolves to the socket of the address's broker. */
export async function socketOf(child: ChildProcess, address: string): Promise<string> {
  if (!child.pid) throw new Error(`${child.spawnfile} could not be run`);
  child.stdin!.end(`${JSON.stringify({ address })}\n`);
  const [path, errors] = await Promise.all([child.stdout!.toArray(), child.stderr!.toArray()]);
  if (path.length) return path.join("").trim();
  throw new Error(errors.join("").trim().split("\n").at(-1) || "its process ended");
}

export class Connection {
  /** Set when a call has run out of time, until the broker is heard from again. */
  stalled = false;
  private closed = false;
  private count = 0;
  private answers = new Map<number, { resolve(value: any): void; reject(error: Error): void }>();
  private partial = "";
  private socket: Socket;
  private handlers: Handlers;
  readonly path: string;

  constructor(path: string, handlers: Handlers, onClose: () => void) {
    this.path = path;
    this.handlers = handlers;
    this.socket = connect(path).setEncoding("utf8");
    this.socket.on("data", (chunk: string) => this.read(chunk));
    this.socket.on("error", () => {});
    this.socket.on("close", () => {
      this.closed = true;
      for (const answer of this.answers.values()) answer.reject(new Lost("the broker has gone"));
      onClose();
    });
  }

  tell(call: string, args: object = {}): void {
    this.write({ call, args });
  }

  call(call: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    // Not `socket.destroyed`, which comes before anyone has been told, so a retry would spin.
    if (this.closed) return Promise.reject(new Lost("the broker has gone"));
    if (signal?.aborted) return Promise.reject(signal.reason);
    const id = ++this.count;
    const cancel = () => {
      this.write({ cancel: id });
      this.answers.get(id)?.reject(signal!.reason);
    };
    signal?.addEventListener("abort", cancel);
    return new Promise((resolve, reject) => {
      this.answers.set(id, { resolve, reject });
      this.write({ id, call, args });
    }).finally(() => {
      this.answers.delete(id);
      signal?.removeEventListener("abort", cancel);
    });
  }

  close(): void {
    this.socket.end().unref();
  }

  private write(message: object): void {
    if (this.socket.writable) this.socket.write(`${JSON.stringify(message)}\n`);
  }

  private read(chunk: string): void {
    this.stalled = false;
    const lines = chunk.split("\n");
    lines[0] = this.partial + lines[0];
    this.partial = lines.pop()!;
    for (const line of lines) if (line) void this.receive(JSON.parse(line));
  }

  private async receive({ id, call, args, result, error }: any): Promise<void> {
    if (call) {
      try {
        const result = await this.handlers[call](args);
        if (id) this.write({ id, result });
      } catch (error: any) {
        if (id) this.write({ id, error: error.message });
      }
    } else if (error) this.answers.get(id)?.reject(new Error(error));
    else this.answers.get(id)?.resolve(result);
  }
}

// Hooks on pi.events are synchronous, so a worker makes the call while this thread sleeps.
const WORKER = `
  const { connect } = require("node:net");
  require("node:worker_threads").parentPort.on("message", ({ path, line, port, done }) => {
    let text = "";
    const socket = connect(path).setEncoding("utf8");
    socket.on("data", (chunk) => (text += chunk).split("\\n").length > 2 && socket.destroy());
    socket.on("error", () => {}).on("close", () => {
      port.postMessage(text.split("\\n")[1]);
      Atomics.store(done, 0, 1);
      Atomics.notify(done, 0);
    });
    socket.write(line);
  });`;
let worker: Worker | undefined;

export function callBlocking(path: string, call: string, args: object, milliseconds: number): any {
  (worker ??= new Worker(WORKER, { eval: true })).unref();
  const { port1, port2: port } = new MessageChannel();
  const done = new Int32Array(new SharedArrayBuffer(4));
  worker.postMessage({ path, line: `${JSON.stringify({ id: 1, call, args })}\n`, port, done }, [port]);
  Atomics.wait(done, 0, 0, milliseconds);
  const text = receiveMessageOnPort(port1)?.message;
  port1.close();
  if (!text) throw new Lost("the broker did not answer");
  const { result, error } = JSON.parse(text);
  if (error) throw new Error(error);
  return result;
}

export function stopWorker(): void {
  void worker?.terminate();
  worker = undefined;
}
