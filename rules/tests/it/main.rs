mod any_text;
mod assist;
mod check;
mod evaluate;
mod format;
mod properties;
