// Keeps the session attached to a broker. One that dies is started again, and none can freeze Pi.

import type { ChildProcess } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { Connection, type Handlers, Lost, socketOf, spawnBroker } from "./connection.ts";

const START_MS = 10_000;
const EVENT_MS = 3_000;
const TRIES = 4;

export interface Session {
  address: string;
  handlers: Handlers;
  /** Introduce the session on a new connection. */
  attach(connection: Connection): Promise<void>;
  fail(reason: string): void;
}

export class Broker {
  connection?: Connection;
  private attaching?: Promise<void>;
  private session!: Session;
  private starts: number[] = [];
  private closed = false;
  private python: string;
  private warm?: ChildProcess;
  // A delegate's launcher has started its broker already. Nothing that we start may inherit that.
  private started = process.env.MAILBUS_SOCKET;

  constructor(python: string) {
    this.python = python;
    delete process.env.MAILBUS_SOCKET;
    if (!this.started) this.warm = spawnBroker(python);
  }

  open(session: Session): Promise<unknown> {
    this.session = session;
    return within(START_MS, this.attach());
  }

  close(): void {
    this.closed = true;
    this.warm?.stdin?.end();
    this.connection?.close();
  }

  /** A call that a person or the model is waiting for. It is never made twice. */
  async call(name: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    if (!this.connection || this.attaching) await within(START_MS, this.attach());
    if (!this.connection) throw new Lost("mailbus has no broker for this session");
    return this.connection.call(name, args, signal);
  }

  /** A call that is harmless to repeat, so it follows the broker through a restart. */
  async persist(name: string, args: object = {}, signal?: AbortSignal): Promise<any> {
    while (!this.closed) {
      if (this.attaching) await within(START_MS, this.attaching);
      if (!this.connection) return;
      try {
        return await this.connection.call(name, args, signal);
      } catch (error) {
        if (!(error instanceof Lost)) throw error;
      }
    }
  }

  /** Report an event. Pi waits for the broker to act on it, but not for long. */
  async report(name: string, args: object = {}): Promise<any> {
    const reported = this.persist(name, args).catch((error) => this.session.fail(error.message));
    if (this.connection?.stalled) return;
    const result = await within(EVENT_MS, reported);
    if (result !== LATE) return result;
    if (this.connection) this.connection.stalled = true;
  }

  private attach(): Promise<void> {
    return (this.attaching ??= this.connect()
      .catch((error) => this.closed || this.session.fail(error.message))
      .then(() => void (this.attaching = undefined)));
  }

  private async connect(): Promise<void> {
    // A broker that keeps dying is started ever more slowly.
    this.starts = [...this.starts.filter((at) => at > Date.now() - 10_000), Date.now()];
    if (this.starts.length > 2) await sleep(50 * this.starts.length);
    for (let tries = 0; !this.closed; tries++) {
      if (tries === TRIES) throw new Error("its broker keeps ending");
      const { started, warm } = this;
      this.started = this.warm = undefined;
      const path = started ?? (await socketOf(warm ?? spawnBroker(this.python), this.session.address));
      const connection = new Connection(path, this.session.handlers, () => {
        if (this.connection !== connection) return;
        this.connection = undefined;
        void this.attach();
      });
      try {
        await this.session.attach(connection);
        if (this.closed) connection.close();
        else this.connection = connection;
        return;
      } catch (error) {
        connection.close();
        if (!(error instanceof Lost) && !started) throw error;
      }
    }
  }
}

export const LATE = Symbol();

function within<T>(milliseconds: number, work: Promise<T>): Promise<T | typeof LATE> {
  let timer: NodeJS.Timeout;
  const late = new Promise<typeof LATE>((resolve) => (timer = setTimeout(resolve, milliseconds, LATE)));
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}
