// The shapes that the type checker holds the page to: its own state, and the JSON of the admin API.

type Child = import("preact").ComponentChildren;
type ApiError = import("./api.js").ApiError;
type Typed = Event & { currentTarget: HTMLInputElement };
type Show = (value: number | null | undefined) => string;

// The state

interface State {
  place: { view: string; params: URLSearchParams };
  /** Text in inputs that the address does not have yet. */
  typed: Record<string, string>;
  resources: Map<string, Resource<unknown>>;
  /** Why the sign-in page is showing. */
  refusal: ApiError | null;
  selecting: boolean;
  dark: boolean;
  copied: string | null;
  playground: {
    prompt: string;
    system: string;
    tools: string;
    problem: string | null;
    lanes: Lane[];
    running: AbortController | null;
    /** The session in which the next run is being prepared, and the last reply for each route. */
    draft: { session: string; replies: Map<string, string> } | null;
    /** The preparation that will be sent if the typing pauses. */
    awaited: { text: string; timer: number } | null;
  };
}

interface Resource<T> {
  url: string;
  every: number;
  /** When to fetch it next; 0 for at once. */
  due: number;
  loadedAt: number;
  loading: AbortController | null;
  data?: T;
  error?: ApiError;
}

interface Lane {
  model: string;
  kind?: "prepared" | "unprepared";
  state: "waiting" | "streaming" | "done" | "stopped" | "failed";
  began: number;
  parts: (Part & { tool: number | null })[];
  call?: string;
  ttft_ms?: number | null;
  total_ms?: number;
  record?: CallRecord;
  error?: string;
}

interface Span {
  start: number;
  ms: number;
  color: string;
  title: string;
  faded?: boolean;
}

interface Series {
  name: string;
  color: string;
  values: (number | null)[];
  /** The legend's figure at one point, or over the whole range. */
  text: (at: number | null) => string;
}

// api/status

interface Status {
  key: string;
  signed_in: boolean;
  keys: string[];
  routes: { name: string; targets: string[]; fallbacks: string[]; prepares: boolean }[];
  models: string[];
  example_model: string;
  health: Record<string, Health>;
  retention: number;
}

interface Health {
  state: "cooling_down" | "out_of_quota" | "bad_account" | "retired";
  reason: string;
  status: number | null;
  since: number;
  until: number;
}

// api/overview

type Percentile = "p50" | "p95" | "p99";
type Percentiles = Record<Percentile, number | null> & { at_least?: Percentile[] };
type Phases = Record<string, number>;

interface Overview {
  step: number;
  overall: Figures;
  timeline: (Measures & { time: number; calls: number; cost_usd: number; loser_cost_usd: number })[];
  routes: RouteView[];
  more_routes: number;
  targets: TargetView[];
  phases: { calls: number; first_output: Contrast; whole_answer: Contrast };
  firing: Alert[];
  alerts: Alert[];
  trouble: string | null;
}

type Measures = Record<"ttft_ms" | "tokens_per_second" | "total_ms", Percentiles>;

interface Figures extends Measures {
  calls: number;
  errors: number;
  cancelled: number;
  background_calls: number;
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
  loser_cost_usd: number;
  unpriced_attempts: number;
  attempts: number;
  failed_attempts: number;
  lost_attempts: number;
  races: number;
  hedge_wins: number;
  failovers: number;
  capped: number;
  cut_by_cap: number;
  cache: Record<string, { lookups: number; hits: number; saved_ms: number; saved_usd: number }>;
  preparations: {
    sent: number;
    share_used: number;
    saved_ms: number;
    cost_usd: number;
    wasted_usd: number;
  } | null;
  bought: {
    extra_cost: number | null;
    extra_cost_usd: number | null;
    calls_saved: number;
    time_saved_ms: number;
  } | null;
}

interface RouteView {
  name: string;
  figures: Figures;
  verdicts: Verdict[];
}

interface Verdict {
  objective: string;
  limit: number;
  observed: number | null;
  at_least: boolean;
  calls: number;
  misses: number;
  allowed: number;
  held: boolean | null;
}

interface TargetView {
  name: string;
  figures: Figures;
  first_token: Wait[];
  p95_by_hour: Wait[];
}

interface Wait {
  ms: number | null;
  at_least: boolean;
}

interface Contrast {
  median: Phases;
  tail: Phases;
  median_at_least: boolean;
  tail_at_least: boolean;
}

interface Alert {
  id: number;
  time: number;
  route: string;
  objective: string;
  firing: boolean;
  text: string;
}

// api/advice

interface AdviceReport {
  quotes: Quote[];
  advice: Advice[];
  findings: { message: string }[];
  message: string;
}

interface Quote {
  objective: string;
  calls: number;
  verdict: string;
  budget_ms: number;
  observed_ms: number | null;
  at_least: boolean;
  max_extra_cost: number;
  spent: number;
  levers: string[];
  frontier: { extra_cost: number; ms: number }[];
  table: string;
  config: string;
}

interface Advice {
  lever: string;
  table: string;
  config: string;
  new_route: boolean;
  metric: string;
  percentile: number;
  at_least: boolean;
  current_ms: number;
  predicted_ms: number;
  estimated: boolean;
  why: string;
  extra_cost: string;
}

// api/search, api/calls/ID and api/session

interface Call {
  id: string;
  time: number;
  route: string;
  target: string | null;
  caller: string;
  session: string | null;
  purpose: string;
  background: boolean;
  outcome: "ok" | "error" | "cancelled";
  status: number | null;
  error: string | null;
  cache: string;
  ttft_ms: number | null;
  total_ms: number;
  phases: Phases;
  input_tokens: number;
  cached_tokens: number;
  output_tokens: number;
  cost_usd: number | null;
  cost_estimated: boolean;
}

interface ListedCall extends Call {
  also_tried: string[];
  marks: string[];
}

interface Found {
  calls: ListedCall[];
  next: string | null;
  indexed_since: number | null;
}

interface CallRecord extends Call {
  api: string;
  stream: boolean;
  parent: string | null;
  stop: string | null;
  tokens_per_second: number | null;
  longest_gap_ms: number | null;
  app_phases: Phases;
  attempts: Attempt[];
  prompt_text: string | null;
  answer_text: string | null;
  transcript: { prompt: Part[]; answer: Part[] } | null;
  routing: {
    reason?: string;
    plan?: string;
    miss_chance?: number;
    hedge_due_ms?: number;
    ttft_budget_ms?: number;
    total_budget_ms?: number;
    bought_tier?: string;
    rescued?: boolean;
    early_fallback?: boolean;
    base_cost?: number;
    extra_cost?: number;
    saved_ms?: number;
  } | null;
  prepared: { mode: string; used?: number; used_usd?: number; saved_ms?: number } | null;
  resume: { parts: ResumePart[] } | null;
  preparation: { mode: string; result: string } | null;
}

interface ResumePart {
  attempt?: number;
  by?: string;
  characters?: number;
  repeated?: number;
  pause_ms?: number;
  ended?: string;
}

interface Attempt {
  cause: string | null;
  target: string;
  role: string;
  outcome: string;
  status: number | null;
  error: string | null;
  started_ms: number;
  first_token_ms: number | null;
  duration_ms: number;
  cost_usd: number | null;
  estimated: boolean;
  tier: string | null;
  served_tier: string | null;
  engine: Record<string, number> | null;
}

interface Part {
  role: string;
  kind: "text" | "reasoning" | "refusal" | "tool_call" | "other";
  text: string;
  name: string;
}

interface SessionSummary {
  name: string;
  began: number;
  ended: number;
  calls: number;
  failed: number;
  slowest_ttft_ms: number | null;
}

interface Timeline {
  steps: Step[];
  wall_ms: number;
  spent_ms: Record<string, number>;
  more: boolean;
}

interface Step {
  call: ListedCall;
  start_ms: number;
  gap: Gap | null;
}

interface Gap {
  kind: "tools" | "user" | "client";
  start_ms: number;
  ms: number;
}

// api/playground

interface LaneUpdate {
  lane: number;
  call?: string;
  ttft_ms?: number;
  pieces?: (Omit<Part, "role"> & { tool: number | null })[];
  record?: CallRecord;
  error?: string;
}
