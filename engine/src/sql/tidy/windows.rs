//! Writes each named window out where it is used. DataFusion ignores the `w` of `OVER (w ORDER BY x)`, and looks for
//! names only in the select list.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::*;

use super::Reworded;
use crate::sql::syntax::folded;

/// The WINDOW clause of one SELECT.
#[derive(Default)]
pub struct Windows(HashMap<String, WindowSpec>);

impl Windows {
    pub fn of(select: &Select) -> Reworded<Self> {
        let mut windows = Self::default();
        for NamedWindowDefinition(name, definition) in &select.named_window {
            let mut window = match definition.clone() {
                NamedWindowExpr::NamedWindow(name) => WindowType::NamedWindow(name),
                NamedWindowExpr::WindowSpec(spec) => WindowType::WindowSpec(spec),
            };
            let spec = windows.spell_out(&mut window)?.clone();
            if windows.0.insert(folded(name), spec).is_some() {
                return Err("a window name that is defined twice");
            }
        }
        Ok(windows)
    }

    pub fn spell_out<'w>(&self, window: &'w mut WindowType) -> Reworded<&'w WindowSpec> {
        let find = |name| self.0.get(&folded(name)).cloned().ok_or("a window name that no WINDOW clause defines");
        *window = WindowType::WindowSpec(match &*window {
            WindowType::NamedWindow(name) => find(name)?,
            WindowType::WindowSpec(own @ WindowSpec { window_name: None, .. }) => own.clone(),
            WindowType::WindowSpec(own @ WindowSpec { window_name: Some(name), .. }) => {
                let mut base = find(name)?;
                if !own.partition_by.is_empty() || !own.order_by.is_empty() && !base.order_by.is_empty() {
                    return Err("a window that overrides PARTITION BY or ORDER BY of the one that it names");
                }
                base.order_by.extend(own.order_by.clone());
                WindowSpec { window_frame: own.window_frame.clone().or(base.window_frame), ..base }
            }
        });
        let WindowType::WindowSpec(spec) = window else { unreachable!("it has just been made one") };
        Ok(spec)
    }
}
