import type { ReactNode } from "react";
import type { Tone } from "./badge.js";
import { Time } from "./time.js";

interface StepProps {
  tone: Tone;
  title: ReactNode;
  at: string;
  children?: ReactNode;
}

/** One entry of an `ol.timeline`. */
export function Step({ tone, title, at, children }: StepProps): ReactNode {
  return (
    <li className={tone}>
      <p className="step">
        <strong>{title}</strong>
        <Time at={at} />
      </p>
      {children}
    </li>
  );
}
