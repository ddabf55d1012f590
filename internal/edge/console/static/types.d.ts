// The documents of the admin API. Package admin/api defines them.

interface Health { state: string; why?: string }
interface Traffic { calls: number; errors: number; seconds: number; p50_ms: number; p99_ms: number }
interface Series { end: string; points: Traffic[] }
interface Status { fabric: string; edge: string; edges: Edge[]; services: Service[]; traffic: Traffic }
interface Bus { server: string; version: string; cluster?: string; embedded?: boolean }
interface Edge extends Health { id: string; process: string; address: string; version: string; started: string; bus: Bus }
interface Instance extends Health { id: string; process?: string; capacity?: number; processes?: Processes }
interface Processes { open: number; max: number; evicted: number }
interface Service extends Health {
  name: string; server?: string; isolation: string; tools: number; prompts: number; resources: number;
  workers: number; faults?: string[]; instances: Instance[]; fleet?: boolean; devices?: Devices; traffic: Traffic;
}
interface Call {
  time: string; duration_ms: number; edge: string; user?: string; method?: string; service?: string; name?: string;
  outcome: string; failed?: boolean; why?: string;
}
interface Device { id: string; state: string; why?: string; lastSeen?: string; labels?: Record<string, string> }
interface Devices { kind: string; total: number; online: number; offline: number; devices: Device[]; nextCursor?: string; problem?: string }
interface Task { id: string; user: string; service: string; tool: string; state: string; message?: string; created: string; updated: string }
interface Tasks { tasks: Task[]; nextCursor?: number }
interface Logs { lines: { time: string; level: string; text: string; process: string }[]; problems?: string[] }
interface Item { kind: string; service: string; name: string; definition: Json }
interface Items { total: number; items: Item[] }

/** What a server wrote. Nothing is known of its shape. */
type Json = any;
type Child = Node | string | number | false | null | undefined | Child[];

/** A page gets the parameters of its address, and a signal that ends when the user leaves it. */
type Page = (params: URLSearchParams, signal: AbortSignal) => Child;

interface JSON { rawJSON?(text: string): unknown }
