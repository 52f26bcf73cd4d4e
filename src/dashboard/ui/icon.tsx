import type { ReactNode } from "react";

const outlines = {
  overview: "M3 13V8M8 13V3M13 13V6",
  targets: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5",
  activity: "M1.8 8h2.7l2-5 3 10 2-5h2.7",
  jobs: "M2.5 4h11M2.5 8h11M2.5 12h7",
  findings: "M8 1.8 13.2 3.7V8c0 3-2.2 5.1-5.2 6.2C5 13.1 2.8 11 2.8 8V3.7zM8 5.2v3.1M8 10.7v.1",
  sbom: "M8 1.8 13.6 4.8v6.4L8 14.2 2.4 11.2V4.8zM2.6 5 8 8l5.4-3M8 8v6",
  runners: "M2.5 2.8h11v4.2h-11zM2.5 9h11v4.2h-11zM5 4.9h.1M5 11.1h.1",
  schedules: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2M8 5v3.2l2 1.3",
};

export function Icon({ name }: { name: keyof typeof outlines }): ReactNode {
  return (
    <svg className="icon" viewBox="0 0 16 16" aria-hidden="true">
      <path d={outlines[name]} />
    </svg>
  );
}
