// The types of the parts of Plotly that the page uses, for the type checker.

declare const Plotly: {
  Icons: Record<string, object>;
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
};
